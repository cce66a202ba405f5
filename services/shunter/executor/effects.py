"""The executor's two effects: gathering a project's context, and running a tool."""

import asyncio
from dataclasses import dataclass

from shunter.runtime.effects import INTERRUPTED, Attempt, Effect, Job, Work
from shunter.runtime.text import mend
from shunter_schemas import (
    CANCELLED,
    ContextFailed,
    ContextGathered,
    ContextRequested,
    Failure,
    Outcome,
    Route,
    Setback,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolRetrying,
    ToolStarted,
)

from .toolbox import Toolbox
from .tools import Tool, ToolError

TOOL_TIMEOUT = 120
# ValueError: the system refuses an argument that holds NUL.
_TOOL_ERRORS = (ToolError, OSError, ValueError)


class GatherContext(Effect[ContextRequested]):
    """A quick read that any replica may repeat, so it makes no claim."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def begin(self, job: Job[ContextRequested]) -> Outcome:
        message, request, work = job.message, job.request, job.work
        try:
            project = self._toolbox.project(message.client, request.project)
            context, tools = mend(await project.overview()), await self._toolbox.offered(project)
        except _TOOL_ERRORS as error:
            return self.failed(work, request.reply_to, _failure(error))
        return ContextGathered(reply_to=request.reply_to, context=context, tools=tools)

    def failed(self, work: Work, reply_to: Route, failure: Failure) -> Outcome:
        return ContextFailed(reply_to=reply_to, failure=failure)


class RunTool(Effect[ToolRequested]):
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def begin(self, job: Job[ToolRequested]) -> Attempt | Outcome:
        message, request, work = job.message, job.request, job.work
        try:
            tools = self._toolbox.tools(self._toolbox.project(message.client, request.project))
            if (tool := tools.get(request.tool)) is None:
                raise ToolError(f'This executor has no tool "{request.tool}".')
        except _TOOL_ERRORS as error:
            return self.failed(work, request.reply_to, _failure(error))
        if problem := tool.check(request.arguments):
            failure = Failure(kind="invalid_arguments", message=problem)
            return self.failed(work, request.reply_to, failure)
        claim = ToolStarted(**job.claimant, tool=request.tool, idempotent=tool.idempotent)
        return _ToolAttempt(claim, request, tool)

    def lost(self, request: ToolRequested, work: Work) -> Setback | Outcome:
        if isinstance(work.claim, ToolStarted) and work.claim.idempotent:
            return ToolRetrying(attempt=work.claim.attempt, failure=INTERRUPTED)
        return super().lost(request, work)

    def failed(self, work: Work, reply_to: Route, failure: Failure) -> Outcome:
        return ToolFailed(reply_to=reply_to, failure=failure)


@dataclass(frozen=True)
class _ToolAttempt:
    claim: ToolStarted
    request: ToolRequested
    tool: Tool

    async def run(self) -> Outcome:
        try:
            async with asyncio.timeout(TOOL_TIMEOUT):
                result = await self.tool.run(**self.request.arguments)
        except _TOOL_ERRORS as error:
            return ToolFailed(reply_to=self.request.reply_to, failure=_failure(error))
        return ToolCompleted(reply_to=self.request.reply_to, result=mend(result))

    def cancelled(self) -> Outcome:
        return ToolFailed(reply_to=self.request.reply_to, failure=CANCELLED)


def _failure(error: Exception) -> Failure:
    match error:
        case TimeoutError():
            message = f"The tool gave no result in {TOOL_TIMEOUT} seconds."
        case OSError(strerror=str(cause)):
            message = f"{cause}."  # Without the absolute path.
        case _:
            message = mend(str(error))
    return Failure(kind="tool_failed", message=message)
