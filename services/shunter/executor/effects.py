"""The executor's two effects: gathering a goal's context and tools, and running a tool."""

import asyncio
from dataclasses import dataclass

from shunter.base.git import GitError
from shunter.base.json_schema import argument_error
from shunter.base.text import sanitise
from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter.config.secrets import HOLDS_A_SECRET, Secrets
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import INTERRUPTED, Attempt, Effect, Job
from shunter.rules.binding import CHANGED
from shunter.stores.approved import REDACTED, changed_by_redaction
from shunter_schemas import (
    CANCELLED,
    PLAN,
    AttemptFailed,
    CallVerdict,
    CheckCall,
    CheckCompleted,
    CheckRequested,
    Claim,
    ContextFailed,
    ContextGathered,
    ContextRequested,
    Failure,
    Json,
    Outcome,
    Route,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolRetrying,
    ToolStarted,
)
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from .toolbox import Toolbox
from .tools import NoResult, NotSent, Tool, ToolError

# ValueError: the system refuses an argument that holds NUL.
_TOOL_ERRORS = (ToolError, OSError, ValueError, Unavailable, GitError)
_CUT_OFF = Failure(kind="cancelled", code="outcome_unknown", message="It was cancelled as it ran.")
_TOO_LARGE = "The result is larger than the limit of 16 MB."


class GatherContext(Effect[ContextRequested | CheckRequested]):
    """A read that any replica may repeat, so it makes no claim."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def begin(self, job: Job[ContextRequested | CheckRequested]) -> Outcome:
        if isinstance(request := job.request, CheckRequested):
            call = (request.project, request.tool, request.arguments)
            problem = await _problem_with(self._toolbox, job.lane.id, *call)
            return CheckCompleted(reply_to=request.reply_to, problem=problem)
        try:
            caller = await self._toolbox.caller(job.lane.id, request.project, request.branches)
            only_tools = request.search or request.chat
            known = [] if only_tools else await self._toolbox.context(caller, request.about)
            toolset, problems = await self._toolbox.equip(caller, request)
        except _TOOL_ERRORS as error:
            return self.failed(job.state, request.reply_to, _failure(error))
        context = sanitise("\n\n".join(filter(None, [*known, *problems])))
        return ContextGathered(**dict(toolset), reply_to=request.reply_to, context=context)

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return ContextFailed(reply_to=reply_to, failure=failure)


class RunTool(Effect[ToolRequested]):
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def begin(self, job: Job[ToolRequested]) -> Attempt | Outcome:
        request = job.request
        try:
            caller = await self._toolbox.caller(job.lane.id, request.project, request.branches)
            tool = await self._toolbox.find(caller, request.tool)
            if request.binding not in (None, tool.traits.binding):
                return self.failed(job.state, request.reply_to, CHANGED)
            _check_approval(tool, request)
        except _TOOL_ERRORS as error:
            return self.failed(job.state, request.reply_to, _failure(error))
        # Shunter's own safe tools send nothing away, and may well be asked about the marker.
        if (request.leave or tool.is_outside) and await changed_by_redaction(
            self._toolbox.log, job.lane.id, request.arguments, request.leave
        ):
            return self.failed(job.state, request.reply_to, REDACTED)
        if problem := argument_error(tool.spec, tool.traits.own(request.arguments)):
            failure = Failure(kind="invalid_arguments", message=problem)
            return self.failed(job.state, request.reply_to, failure)
        claim = ToolStarted(**job.claimant, tool=request.tool, idempotent=tool.idempotent)
        return _ToolAttempt(claim, request, tool)

    def lost(self, request: ToolRequested, state: EffectState) -> AttemptFailed | Outcome | None:
        if isinstance(state.claim, ToolStarted) and state.claim.idempotent:
            return ToolRetrying(attempt=state.claim.attempt, failure=INTERRUPTED)
        return super().lost(request, state)

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        cut_off = state.claim and failure == CANCELLED
        return ToolFailed(reply_to=reply_to, failure=_CUT_OFF if cut_off else failure)

    def must_finish(self, claim: Claim) -> bool:
        return isinstance(claim, ToolStarted) and not claim.idempotent


async def check_edit(toolbox: Toolbox, query: CheckCall) -> CallVerdict:
    if Secrets.of(toolbox.config).found_in(query.arguments):
        return CallVerdict(problem=HOLDS_A_SECRET)
    plan = LaneId(query.client, query.task, PLAN.lane)
    first = await toolbox.log.first(plan.filter)
    project = getattr((await toolbox.log.envelope(first)).data, "project", None) if first else None
    return CallVerdict(
        problem=await _problem_with(toolbox, plan, project, query.tool, query.arguments)
    )


async def _problem_with(
    toolbox: Toolbox, lane: LaneId, project: str | None, name: str, arguments: Json
) -> str | None:
    """Why the call can't work, if its tool can tell that without running it."""
    try:
        tool = await toolbox.checking(await toolbox.caller(lane, project), name)
        if tool and tool.check and not argument_error(tool.spec, tool.traits.own(arguments)):
            await tool.check(tool.traits.completed(arguments))
    except _TOOL_ERRORS as error:
        return _failure(error).message
    return None


def _check_approval(tool: Tool, request: ToolRequested) -> None:
    """The goal judged by what it knew of the tool. The server or the config may have changed."""
    if not (tool.traits.safe or request.leave):
        raise ToolError(f"{tool.name} now needs an approval, so it was not run.")
    if tool.traits.completed(request.arguments) != request.arguments:
        raise ToolError(f"The config of {tool.name} has changed meanwhile, so it was not run.")


@dataclass(frozen=True)
class _ToolAttempt:
    claim: ToolStarted
    request: ToolRequested
    tool: Tool

    async def run(self) -> Outcome:
        try:
            async with asyncio.timeout(self.tool.timeout):
                result = await self.tool.run(self.request.arguments)
        except TimeoutError:
            return self._no_result(f"The tool gave no result in {self.tool.timeout:g} seconds.")
        except NoResult as error:
            return self._no_result(sanitise(str(error)))
        except _TOOL_ERRORS as error:
            return self._failed(_failure(error))
        text = sanitise(result.text)
        if len(text.encode()) > MAX_TOOL_RESULT_BYTES:
            if self.tool.traits.reads:
                return self._failed(Failure(kind="tool_failed", message=_TOO_LARGE))
            text = f"The call succeeded. {_TOO_LARGE}"
        return ToolCompleted(
            reply_to=self.request.reply_to,
            result=text,
            artifacts=result.artifacts,
            cached=result.cached,
        )

    def cancelled(self) -> Outcome:
        return self._failed(_CUT_OFF)

    def _no_result(self, cause: str) -> Outcome:
        if self.tool.traits.reads:
            return self._failed(Failure(kind="tool_failed", message=cause))
        message = f"{cause} It may or may not have taken effect."
        return self._failed(Failure(kind="outcome_unknown", message=message))

    def _failed(self, failure: Failure) -> Outcome:
        return ToolFailed(reply_to=self.request.reply_to, failure=failure)


def _failure(error: Exception) -> Failure:
    match error:
        case OSError(strerror=str(cause)):
            message = f"{cause}."  # Without the absolute path.
        case _:
            message = sanitise(str(error)[:MAX_TOOL_RESULT_BYTES])
    code = "unsent" if isinstance(error, NotSent) else None
    return Failure(kind="tool_failed", code=code, message=message)
