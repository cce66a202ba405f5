"""Aider, which prints plain text, and exits 0 also when its model fails."""

import re
import shlex
from functools import partial

from shunter_schemas import OutputKind

from .assignment import CALL_SECONDS, Assignment, as_dollars

_HEADLESS = [
    *("--message-file=/dev/stdin", "--yes-always", "--no-pretty", "--no-fancy-input"),
    *("--no-auto-commits", "--no-dirty-commits", "--no-gitignore", "--no-detect-urls"),
    *("--no-analytics", "--no-check-update", "--no-show-release-notes"),
    *("--no-show-model-warnings", "--no-stream", f"--timeout={CALL_SECONDS}"),
]
_LINES: dict[OutputKind, re.Pattern[str]] = {
    "file_read": re.compile(r"Added (.+) to the chat\."),
    "file_written": re.compile(r"Applied edit to (.+)"),
    "command": re.compile(r"Running (.+)"),
    "error": re.compile(r"(litellm\.\w+Error: .*|Model .* has hit a token limit!)"),
}
_COST = re.compile(r"Tokens: .*\$([\d.]+) session\.|Cost: .*\$([\d.]+) session\.")
# It tries to download a list of prices at each start.
_NOISE = ("HTTPSConnectionPool(host='raw.githubusercontent.com'",)


async def work(job: Assignment) -> None:
    argv = [job.program, *_HEADLESS, *(f"--file={file}" for file in job.files)]
    argv += [f"--{kind}-history-file={job.places.home}/{kind}" for kind in ("chat", "input")]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "COLUMNS": "4000"}
    verify = job.verify
    if path := job.project.env.get("PYTHONPATH"):  # It is for the tests, and not Aider's imports.
        env["PYTHONPATH"] = ""
        verify = verify and f"export PYTHONPATH={shlex.quote(path)}; {verify}"
    if verify:
        argv += [f"--test-cmd={verify}", "--auto-test"]
    if job.endpoint:
        usual = {"OPENAI_API_BASE": f"{job.endpoint.url}/v1", "OPENAI_API_KEY": job.endpoint.token}
        # The repository's .env outranks the usual names, and Aider's own outrank that.
        env |= usual | {f"AIDER_{name}": value for name, value in usual.items()}
    if job.model:
        argv.append(f"--model=openai/{job.model}" if job.endpoint else f"--model={job.model}")
    await job.run(argv, env, partial(read, job))
    job.report.ended = True


def read(job: Assignment, line: str) -> None:
    if not line or line.startswith(_NOISE):
        return
    for kind, pattern in _LINES.items():
        if found := pattern.fullmatch(line):
            job.say(kind, found[1])
            if kind in ("error", "file_written"):  # It may get over an error by itself.
                job.report.failure = found[1] if kind == "error" else None
            return
    if cost := _COST.fullmatch(line):
        job.report.cost_usd = as_dollars(float(cost[1] or cost[2]))
    job.say("progress", line)
