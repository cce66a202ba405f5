"""The baseline: a plain tool loop, with the very tools that a goal has for a project."""

import json
from dataclasses import dataclass, replace
from typing import Any, cast

import openai

from shunter.base.json_schema import argument_error
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.coding.commands import CloneSpec, CommandCall, run_command
from shunter.coding.runners.bubblewrap import Bubblewrap
from shunter.config.agents import command_traits
from shunter.config.root import Config
from shunter.executor.project.editor import Editor
from shunter.executor.project.folder import Project
from shunter.executor.tools.base import Caller, Tool, ToolError
from shunter.executor.tools.builtin.coding import command_tools
from shunter.executor.tools.builtin.edits import edit_tools
from shunter.executor.tools.builtin.files import file_tools
from shunter.repository.mirror import Mirror

from ..harness import say

MOST_CALLS = 10
_SYSTEM = (
    "You work on the user's code repository, and their questions are about it. Use the tools to "
    "look at it before you answer, and to change it if they ask for that. When you are done, reply "
    "without a tool call. Begin with the answer, and keep it short."
)


@dataclass
class Work:
    """What either agent has made of a task."""

    answer: str = ""
    branches: tuple[str, ...] = ()
    calls: int = 0
    evaluated: int = 0
    """The prompt tokens that did not come from the server's cache."""


async def command(
    config: Config, lane: LaneId, branches: tuple[str, ...], line: str, limit: int
) -> str:
    spec = CloneSpec(config, lane.scope, lane, 1, branches)
    call = CommandCall(command=line, limit=limit)
    return (await run_command(Bubblewrap(config), spec, call, lambda _: None)).told


async def solve(config: Config, project: str, text: str) -> Work:
    model, work = config.models["model"], Work()
    messages: list[Any] = [
        {"role": "system", "content": _SYSTEM},
        {"role": "user", "content": text},
    ]
    caller = Caller(LaneId("default", project, "plain"), project, None, limit=model.context or 0)
    specs: Any = [
        {"type": "function", "function": dict(t.spec)} for t in await _tools(config, caller)
    ]
    async with openai.AsyncOpenAI(base_url=model.api_base, api_key="none", timeout=3600) as client:
        while work.calls < MOST_CALLS:
            try:
                reply = await client.chat.completions.create(
                    model=model.served_name,
                    messages=messages,
                    tools=specs,
                    temperature=model.temperature,
                    max_tokens=model.max_output_tokens,
                )
            except (openai.BadRequestError, openai.InternalServerError):
                break  # Its context is full, or the server can't parse its call.
            usage = reply.usage
            assert usage
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            work.calls, work.evaluated = (
                work.calls + 1,
                work.evaluated + usage.prompt_tokens - (cached or 0),
            )
            messages.append(said := reply.choices[0].message.model_dump(exclude_none=True))
            if not said.get("tool_calls"):
                work.answer = said.get("content", "")
                break
            for call in said["tool_calls"]:
                say(f"  {call['function']['name']} {call['function']['arguments']}")
                lane = caller.lane.sibling(f"plain-{len(messages)}")
                own = replace(caller, lane=lane, branches=work.branches)
                result = await _run(config, own, call["function"], work)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return work


async def _tools(config: Config, caller: Caller) -> list[Tool]:
    table, mirror = config.projects[name := str(caller.project)], Mirror(config, name)

    async def unedited() -> Project:
        return Project(name, cast(Any, table.path))

    seen = await unedited()
    if caller.branches:
        seen = Project(name, await mirror.tree(caller.branches[0]))
    return [
        *file_tools(cast(Log, None), caller, seen),
        *command_tools(command_traits(config, name), table, may_edit=False),
        *edit_tools(Editor(caller, table, mirror, unedited), table),
    ]


async def _run(config: Config, caller: Caller, call: dict[str, str], work: Work) -> str:
    try:
        tool = {tool.name: tool for tool in await _tools(config, caller)}[call["name"]]
        if problem := argument_error(tool.spec, arguments := json.loads(call["arguments"])):
            return f"Error: {problem}"
        if tool.name == "run_command":
            line = arguments["command"]
            return await command(config, caller.lane, caller.branches, line, caller.limit)
        result = await tool.run(arguments)
    except (ToolError, KeyError, ValueError, OSError) as error:
        return f"Error: {error}"
    work.branches = (result.edits.commit,) if result.edits else work.branches
    return result.text[: caller.limit]
