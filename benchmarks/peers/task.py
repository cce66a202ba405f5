"""What the peers share: the task's prompts and tool, the instant model, and the timing loop."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

Json = dict[str, Any]

TEXT = os.environ["TASK_TEXT"]
POSTGRES_URL = os.environ["POSTGRES_URL"]
MODEL_URL = os.environ.get("MODEL_URL")
"""Without one, the model is in process."""
AT_ONCE = int(os.environ["AT_ONCE"])

TOOLS = [{"type": "function", "function": {"name": "list_files", "parameters": {"type": "object"}}}]
_RULES = "Do as the request says, and reply in the shape that is asked for. " * 8
_GOALS = [{"id": "a", "depends_on": []}, {"id": "b", "depends_on": []}]
_REPLIES: Json = {
    "triage": {"kind": "complex_task", "complexity": "medium", "language": "English"},
    "decompose": {"goals": [*_GOALS, {"id": "c", "depends_on": ["a", "b"]}]},
    "plan": {"steps": ["List the files", "Report them"]},
}


def prompt(*more: object) -> list[Json]:
    """About 2 KB."""
    asked = "\n".join([TEXT, *map(str, more)])
    return [{"role": "system", "content": _RULES}, {"role": "user", "content": asked}]


def shaped(name: str) -> Json:
    schema = {"name": name, "schema": {"type": "object"}}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def instant(messages: list[Json], options: Json) -> Json:
    """The assistant's message."""
    if shape := options.get("response_format"):
        return {"role": "assistant", "content": json.dumps(_REPLIES[shape["json_schema"]["name"]])}
    if options.get("tools") and messages[-1]["role"] != "tool":
        function = {"name": "list_files", "arguments": "{}"}
        use = {"id": "call_0", "type": "function", "function": function}
        return {"role": "assistant", "content": "", "tool_calls": [use]}
    return {"role": "assistant", "content": "The survey is complete."}


def list_files(use: Json) -> Json:
    return {"role": "tool", "tool_call_id": use["id"], "content": "\n".join(os.listdir())}  # noqa: PTH208


async def serve(run_task: Callable[[int], Awaitable[str]]) -> None:
    """For each line "COUNT AT_ONCE", run that many tasks, and print the seconds that they took."""

    async def in_turn(slot: int, left: list[None]) -> None:
        while left:
            left.pop()
            assert await run_task(slot) == "The survey is complete."

    while line := await asyncio.to_thread(sys.stdin.readline):
        count, at_once = map(int, line.split())
        left, began = [None] * count, time.perf_counter()
        await asyncio.gather(*(in_turn(slot, left) for slot in range(at_once)))
        print(time.perf_counter() - began, flush=True)
