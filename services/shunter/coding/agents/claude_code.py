"""Claude Code, which prints a JSON object for each message."""

import json
from functools import partial
from typing import Any

from shunter_schemas import Json

from .assignment import CALL_SECONDS, Assignment, Endpoint, as_dollars, as_object

MAX_TURNS = 50
_TOOLS = "Bash,Read,Edit,Write,Glob,Grep"
_HEADLESS = [
    *("--print", "--output-format=stream-json", "--verbose", "--no-session-persistence"),
    *("--permission-mode=acceptEdits", f"--tools={_TOOLS}", f"--allowedTools={_TOOLS}"),
    *("--strict-mcp-config", f"--max-turns={MAX_TURNS}"),
]


async def work(job: Assignment) -> None:
    argv, env = [job.program, *_HEADLESS], environment(job)
    if job.agent.max_usd and not job.endpoint:
        argv.append(f"--max-budget-usd={job.agent.max_usd}")
    # The repository's own settings outrank the environment, and only these outrank those.
    argv.append(f"--settings={job.places.control}/settings.json")
    settings = {"env": {name: value for name, value in env.items() if name not in job.agent.env}}
    await job.run(argv, env, partial(read, job), {"settings.json": json.dumps(settings)})


def environment(job: Assignment) -> dict[str, str]:
    env = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}
    if job.model:
        env["ANTHROPIC_MODEL"] = job.model
    if endpoint := job.endpoint:
        env |= pointing_at(endpoint)
        env |= {"ANTHROPIC_API_KEY": endpoint.token, "CLAUDE_CODE_MAX_RETRIES": "2"}
    return env


def pointing_at(endpoint: Endpoint) -> dict[str, str]:
    """The variables that fit it to a model behind a queue, apart from its key."""
    env = {
        "ANTHROPIC_BASE_URL": endpoint.url,
        "API_TIMEOUT_MS": str(CALL_SECONDS * 1000),
        "API_FORCE_IDLE_TIMEOUT": "0",  # Or it hangs up after 300 s, whatever the above says.
        # It takes this much off the context, and by default would leave itself none of 32k.
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(
            min(endpoint.max_output_tokens, (endpoint.context or 2**31) // 4)
        ),
    }
    if endpoint.context:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(endpoint.context)
    return env


def read(job: Assignment, line: str) -> None:
    match as_object(line):
        case None if line:
            job.say("progress", line)
        case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
            for block in blocks:
                _tell(job, block)
        case dict(result) if result.get("type") == "result":
            _conclude(job, result)


def _tell(job: Assignment, block: Any) -> None:
    match block:
        case {"type": "text", "text": str(text)} if text.strip():
            job.say("progress", text)
        case {"name": "Read", "input": {"file_path": str(path)}}:
            job.say("file_read", path)
        case {"name": "Edit" | "Write", "input": {"file_path": str(path)}}:
            job.say("file_written", path)
        case {"name": "Bash", "input": {"command": str(command)}}:
            job.say("command", command)
        case {"name": str(tool), "input": {"pattern": str(pattern)}}:
            job.say("progress", f"{tool} {pattern}")
        case {"type": "tool_result", "is_error": True, "content": str(text)}:
            job.say("error", text)


def _conclude(job: Assignment, result: Json) -> None:
    """Its `subtype` is "success" also after an error of the API."""
    job.report.cost_usd, job.report.ended = as_dollars(result.get("total_cost_usd")), True
    if result.get("is_error"):
        job.report.failure = str(result.get("result") or result.get("errors") or "It failed.")
    elif denials := result.get("permission_denials"):
        job.report.failure = f"It was denied {len(denials)} of its tool calls."
