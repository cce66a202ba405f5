"""The agent as an MCP server. It has no tool for approvals, which are for people."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from importlib.metadata import version
from itertools import count
from typing import Annotated, Any, NamedTuple

from fastapi import Response
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ConfigDict, Field
from starlette.types import Receive, Scope, Send

from shunter.base.errors import NotFound, suggest
from shunter.base.json_schema import rebased
from shunter.base.parsing import parse_as
from shunter.view.text import one_line
from shunter_schemas import (
    ActionSubmission,
    ActionView,
    Id,
    Json,
    Model,
    Submission,
    TaskFilter,
    TaskReference,
    TaskState,
    TaskView,
)
from shunter_schemas.limits import MAX_BODY_BYTES

from .. import problems
from .agent import Agent
from .following import Ended, NeedsAnswers, Progress, answer_of, error_of
from .streams import REFUSALS

_ACTION = "action_"
_USUAL_WAIT = 50  # Most clients give up on a call after a minute.
_SHOWN = {"id", "state", "answer", "result", "not_done", "error", "waiting_for", "artifacts"}

_Context = ServerRequestContext[Any]
_Wait = Annotated[float, Field(ge=0, le=3600, description="How long to wait for its end.")]


class _Run(Model):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(description="What to do, with all that is needed to do it.")
    project: Id | None = Field(None, description="The project whose files it may read and edit.")
    conversation: Id | None = Field(None, description="Tasks with one name know of each other.")
    task_id: Id | None = Field(None, description="A name for it. The same name never runs twice.")
    wait_seconds: _Wait = _USUAL_WAIT


class _Follow(TaskReference):
    wait_seconds: _Wait = _USUAL_WAIT


class _List(Model):
    model_config = ConfigDict(extra="forbid")

    state: TaskState | None = None
    project: Id | None = None
    query: str | None = Field(None, max_length=200, description="Words in its text or its answer.")
    limit: int = Field(20, ge=1, le=100)


class McpResponse(Response):
    """Each request gets a server of its own, so any replica can take the next."""

    def __init__(self, agent: Agent, receive: Receive) -> None:
        super().__init__()
        self._agent = agent
        self._receive = receive

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server: Server[Any] = Server(
            "shunter", version=version("shunter"), on_list_tools=self._list, on_call_tool=self._call
        )
        sessions = StreamableHTTPSessionManager(
            server, stateless=True, max_request_body_size=MAX_BODY_BYTES
        )
        async with sessions.run():
            await sessions.handle_request(scope, self._receive, send)

    async def _list(self, context: _Context, params: object) -> types.ListToolsResult:
        who, admission = self._agent.who, self._agent.bus.admission
        projects = await admission.projects.of(who.client)
        names = f" The projects are: {', '.join(projects)}." if projects else ""
        tools = [
            types.Tool(
                name=name,
                description=f"{tool.run.__doc__}{names if tool.starts else ''}",
                input_schema=tool.shape.model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=tool.right == "read"),
            )
            for name, tool in _TOOLS.items()
            if who.has("read" if tool.right == "read" else "submit")
        ]
        actions = admission.requests.actions.values() if who.has("submit") else ()
        return types.ListToolsResult(tools=[*tools, *(_tool_of(each.view) for each in actions)])

    async def _call(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name, arguments = params.name, params.arguments or {}
        try:
            if name.startswith(_ACTION):
                return await _action(self._agent, context, name.removeprefix(_ACTION), arguments)
            if (tool := _TOOLS.get(name)) is None:
                raise NotFound(f'There is no tool "{name[:80]}". {suggest(name[:80], _TOOLS)}')
            return await tool.run(self._agent, context, parse_as(tool.shape, arguments))
        except REFUSALS as error:
            return _result(problems.explain(error)[1], None, failed=True)


async def _run(agent: Agent, context: _Context, given: _Run) -> types.CallToolResult:
    """Have Shunter's agent do a task, and wait for the answer. If the task has not ended by then, \
it goes on: call follow_task."""
    agent.check_may_follow()
    id = await agent.submit(parse_as(Submission, given.model_dump(exclude={"wait_seconds"})))
    return await _wait(agent, context, id, given.wait_seconds, after=0)


async def _follow(agent: Agent, context: _Context, given: _Follow) -> types.CallToolResult:
    """Wait for a task to end or to need a person, and give its state and its answer."""
    return await _wait(agent, context, given.id, given.wait_seconds, await agent.now())


async def _list(agent: Agent, context: _Context, given: _List) -> types.CallToolResult:
    """List tasks, the newest first."""
    found = (await agent.tasks(TaskFilter(**dict(given)))).items
    tasks = [{"id": t.id, "state": t.state, "text": one_line(t.text, 200)} for t in found]
    return _result(json.dumps(tasks, ensure_ascii=False), {"tasks": tasks})


async def _cancel(agent: Agent, context: _Context, given: TaskReference) -> types.CallToolResult:
    """Stop a task."""
    await agent.cancel(given.id)
    return _result(f"Task {given.id} is being cancelled.", {"id": given.id})


class _Tool(NamedTuple):
    shape: type[Model]
    run: Callable[[Agent, _Context, Any], Awaitable[types.CallToolResult]]
    right: str
    starts: bool = False


_TOOLS: Mapping[str, _Tool] = {
    "run_task": _Tool(_Run, _run, "submit", starts=True),
    "follow_task": _Tool(_Follow, _follow, "read"),
    "list_tasks": _Tool(_List, _list, "read"),
    "cancel_task": _Tool(TaskReference, _cancel, "submit"),
}


def _tool_of(action: ActionView) -> types.Tool:
    required = [name for name, schema in action.variables.items() if "default" not in schema]
    properties = {"input": rebased(action.input, "#/properties/input")}
    if action.variables:
        variables = {
            name: rebased(schema, f"#/properties/variables/properties/{name}")
            for name, schema in action.variables.items()
        }
        own = {"type": "object", "properties": variables, "required": required}
        properties["variables"] = own
    needed = ["input", "variables"] if required else ["input"]
    schema = {"type": "object", "properties": properties, "required": needed}
    return types.Tool(
        name=_ACTION + action.name, description=action.description, input_schema=schema
    )


async def _action(
    agent: Agent, context: _Context, name: str, arguments: Json
) -> types.CallToolResult:
    agent.check_may_follow()
    id = await agent.submit(parse_as(ActionSubmission, arguments | {"action": name}))
    return await _wait(agent, context, id, _USUAL_WAIT, after=0)


async def _wait(
    agent: Agent, context: _Context, id: str, seconds: float, after: int
) -> types.CallToolResult:
    """A follower has been told of the approvals that already wait, and so waits on."""
    known = set((await agent.task(id)).approvals if after else ())
    steps = count(1)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds), aclosing(agent.updates(id, after)) as updates:
            async for update in updates:
                match update:
                    case Progress(line):
                        await context.session.report_progress(next(steps), message=line)
                    case NeedsAnswers(approvals) if {each.id for each in approvals} - known:
                        break
                    case Ended(task):
                        return await _state(agent, task)
    return await _state(agent, await agent.task(id))


async def _state(agent: Agent, task: TaskView) -> types.CallToolResult:
    shown = task.model_dump(mode="json", include=_SHOWN)
    if task.closed_at:
        answer = answer_of(task)
        failed = task.state != "completed"
        return _result(error_of(task) if answer is None else answer, shown, failed=failed)
    asks = [
        {"id": each.id, "description": each.description, "url": agent.link_to(each)}
        for each in await agent.pending(task.id)
    ]
    lines = [f"Task {task.id} has not ended. Call follow_task to wait for it."]
    lines += (f"Ask the user to answer this at {a['url']}: {a['description']}" for a in asks)
    # Some clients show their model only the structured content.
    text = "\n".join(lines)
    return _result(text, shown | {"approvals": asks, "instructions": text})


def _result(text: str, structured: Json | None, *, failed: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, structured_content=structured, is_error=failed)
