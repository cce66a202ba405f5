"""Tasks on small real repositories, through Shunter and through a plain loop on the same model.

The environment may name another model, on a server that speaks OpenAI's API and reports cached
tokens: BENCH_API_BASE, BENCH_MODEL and BENCH_CONTEXT. BENCH_LLAMA_SERVER names a faster build of
llama.cpp for the default model. BENCH_ONLY is a regex for "WAY/NAME/tuned" or "WAY/NAME/untuned".
"""

import asyncio
import json
import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shunter.base.digests import digest
from shunter.bus.subjects import LaneId
from shunter.cli.output import show_table
from shunter.cli.progress import Progress
from shunter.client import Client
from shunter.config.loading import load_config
from shunter.config.root import Config
from shunter.repository.mirror import Mirror
from shunter_schemas import ApprovalRequested, Artifact
from shunter_schemas.artifacts import branch_name, branches_among

from ..harness import client_of, say, shunter
from . import model, plain, tasks
from .plain import MOST_CALLS, Work
from .tasks import FOLDER, TASKS, Task

WAYS = ("plain", "shunter")
_LONGEST_REPLY = 200


def run() -> None:
    """Tasks on real repositories, against a plain tool loop. It goes on where it has stopped."""
    name, url = os.environ.get("BENCH_MODEL", model.NAME), os.environ.get("BENCH_API_BASE")
    context, only = (
        int(os.environ.get("BENCH_CONTEXT", model.CONTEXT)),
        os.environ.get("BENCH_ONLY"),
    )
    tasks.download()
    say(f"The results are kept in {(file := FOLDER / f'{digest(name, context)[:8]}.jsonl')}.")
    done = _results(file)
    left = [
        (way, task)
        for way in WAYS
        for task in sorted(TASKS, key=lambda task: task.project)  # As people work: one at a time.
        if (way, task.name) not in done
        and re.search(only or "", f"{way}/{task.name}/{'un' * task.untuned}tuned")
    ]
    with ExitStack() as held:
        if left and url is None:
            url = held.enter_context(model.served())
        table = {"id": f"openai/{name}", "api_base": url, "context": context, "slots": 1}
        table |= {"temperature": 0, "max_output_tokens": _LONGEST_REPLY, "timeout": 3600}
        for way, task, work, passed in _attempts(left, table) if left else ():
            say(f"{way}/{task.name}: {'passed' if passed else 'FAILED'}: {work.answer[:300]!r}")
            with file.open("a") as results:
                row = {"way": way, "task": task.name, "passed": passed, **vars(work)}
                print(json.dumps(row), file=results)
    _show(_results(file))


def _attempts(left: list[tuple[str, Task]], table: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory(prefix="shunter-bench-") as folder:
        distinct = {task.project: task for _, task in left}
        projects = {name: task.check_out(Path(folder, name)) for name, task in distinct.items()}
        tables: dict[str, Any] = {"models": {"model": table}, "tiers": {"local_standard": "model"}}
        settings = f"[settings]\nmax_iterations_per_goal = {MOST_CALLS // 2}\n"  # It gets a retry.
        with (
            shunter(settings, projects=projects, **tables) as running,
            client_of(running) as client,
        ):
            config = load_config(running.defaults)
            for way, task in left:
                if way == "plain":
                    work = asyncio.run(plain.solve(config, task.project, task.text))
                else:
                    work = _through_shunter(client, task)
                yield way, task, work, asyncio.run(_passes(config, way, task, work))


def _through_shunter(client: Client, task: Task) -> Work:
    """Edits are approved, and every other request is rejected."""
    progress = Progress(show_answer=False)
    for _, event in client.events(id := client.submit(task.text, project=task.project)):
        progress.on(event)
        if isinstance(asked := event.data, ApprovalRequested):
            client.decide(asked.id, "approve" if asked.action_type == "code_change" else "reject")
    view, work = client.task(id), Work()
    for item in client.history(id):
        if (report := getattr(item.event.data, "response", None)) and report.usage:
            work.calls += 1
            work.evaluated += report.usage.prompt_tokens - (report.usage.cached_tokens or 0)
    work.answer = view.answer or ""
    work.branches = branches_among(map(Artifact.model_validate, view.artifacts))
    return work


async def _passes(config: Config, way: str, task: Task, work: Work) -> bool:
    """A fix must pass its check, and may change only the file that has the bug."""
    if not (task.bug and task.verify):
        return task.is_answered_by(work.answer)
    if not work.branches:
        return False
    commits = await Mirror(config, task.name).new_commits(branch_name(work.branches[-1]))
    lane = LaneId("default", task.name, f"check-{way}")
    said = await plain.command(config, lane, work.branches, task.verify, 2000)
    return said.endswith("with 0.]") and all(c.endswith(f"({task.bug[0]})") for c in commits)


def _results(file: Path) -> dict[tuple[str, str], dict[str, Any]]:
    rows = map(json.loads, file.read_text().splitlines() if file.exists() else ())
    return {(row["way"], row["task"]): row for row in rows}


def _show(results: dict[tuple[str, str], dict[str, Any]]) -> None:
    rows = []
    for title, wanted in (("Tuned", [False]), ("Untuned", [True]), ("All", [False, True])):
        for way in WAYS:
            keys = ((way, task.name) for task in TASKS if task.untuned in wanted)
            own = [results[key] for key in keys if key in results]
            passed, calls, tokens = (
                sum(r[k] for r in own) for k in ("passed", "calls", "evaluated")
            )
            rows.append((title, way, f"{passed} of {len(own)}", calls, f"{tokens:,}"))
    show_table(["TASKS", "AGENT", "PASSED", "MODEL CALLS", "PROMPT TOKENS EVALUATED"], rows)
