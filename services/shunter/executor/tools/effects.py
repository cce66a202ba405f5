"""The executor's two effects: gathering a goal's context and tools, and running a tool."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from shunter.base.json_schema import argument_error
from shunter.base.text import sanitise
from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter.config.secrets import HOLDS_A_SECRET, Secrets
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Attempt, Effect, Job, Unclaimed
from shunter.engine.journal import Lane
from shunter.engine.overflow import Overflow
from shunter.engine.tool_effect import CUT_OFF, ToolEffect
from shunter.repository.git import GitError
from shunter.stores.approved import REDACTED, changed_by_redaction
from shunter.tool_calls.binding import CHANGED
from shunter.tool_calls.gaps import EDIT_TOOLS
from shunter.tool_calls.names import is_outside
from shunter_schemas import (
    PLAN,
    CallVerdict,
    CheckCall,
    CheckCompleted,
    CheckRequested,
    ContextFailed,
    ContextGathered,
    ContextRequested,
    Failure,
    Outcome,
    Route,
    ToolCompleted,
    ToolFailed,
    ToolQueued,
    ToolRequested,
    ToolStarted,
)
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from .base import NoResult, NotSent, Tool, ToolError
from .questions import ASK, Ask, Questions
from .toolbox import ConfiguredCaller, Toolbox

# ValueError: the system refuses an argument that holds NUL.
_TOOL_ERRORS = (ToolError, OSError, ValueError, Unavailable, GitError)
_CUT_SHORT = "\n[The result is cut off here, at the limit of 16 MB.]"


class GatherContext(Effect[ContextRequested | CheckRequested]):
    """A read that any replica may repeat, so it makes no claim."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def begin(self, job: Job[ContextRequested | CheckRequested]) -> Outcome:
        if isinstance(request := job.request, CheckRequested):
            return await _checked(self._toolbox, job.lane.id, request)
        try:
            caller = await _caller(self._toolbox, job.lane.id, request)
            only_tools = request.search or request.chat
            known = [] if only_tools else await self._toolbox.context(caller, request.about)
            toolset, problems = await self._toolbox.equip(caller, request)
        except _TOOL_ERRORS as error:
            return self.failed(job.state, request.reply_to, _failure(error))
        context = sanitise("\n\n".join(filter(None, [*known, *problems])))
        return ContextGathered(**dict(toolset), reply_to=request.reply_to, context=context)

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return ContextFailed(reply_to=reply_to, failure=failure)


class RunTool(ToolEffect):
    def __init__(
        self, toolbox: Toolbox, queue: str = "tools", overflow: Overflow | None = None
    ) -> None:
        self._toolbox = toolbox
        self._queue = queue
        self._overflow = overflow

    async def begin(self, job: Job[ToolRequested]) -> Attempt | Unclaimed:
        request = job.request
        party = f"{job.lane.id.client}/{request.tool.partition('__')[0]}"
        if self._overflow and (own := await self._overflow.elsewhere(self._queue, party, job.held)):
            number = job.state.requeues + 1
            return ToolQueued(call=request.call, queue=own, request=job.seq, number=number)
        try:
            caller = await _caller(self._toolbox, job.lane.id, request)
            tool = await self._toolbox.find(caller, request.tool)
            if request.binding not in (None, tool.traits.binding):
                return self.failed(job.state, request.reply_to, CHANGED)
            _check_approval(tool, request)
        except _TOOL_ERRORS as error:
            return self.failed(job.state, request.reply_to, _failure(error))
        # Shunter's own safe tools send nothing away, and may well be asked about the marker.
        if (request.approval or is_outside(tool.name)) and await changed_by_redaction(
            self._toolbox.log, job.lane.id, request.arguments, request.approval
        ):
            return self.failed(job.state, request.reply_to, REDACTED)
        if problem := argument_error(tool.spec, tool.traits.own(request.arguments)):
            failure = Failure(kind="invalid_arguments", message=problem)
            return self.failed(job.state, request.reply_to, failure)
        claim = ToolStarted(**job.claimant, tool=request.tool, idempotent=tool.idempotent)
        questions = Questions(self._toolbox.log, job.lane.id, claim.attempt)
        ask = partial(questions.ask, patience=request.patience, cause=job.message)
        return _ToolAttempt(claim, request, tool, ask)

    async def tidy(self, request: ToolRequested, lane: Lane[EffectState]) -> None:
        for attempt in range(lane.state.attempts if is_outside(request.tool) else 0):
            await Questions(self._toolbox.log, lane.id, attempt + 1).withdraw()


async def check_edit(toolbox: Toolbox, query: CheckCall) -> CallVerdict:
    if Secrets.of(toolbox.config).found_in(query.arguments):
        return CallVerdict(problem=HOLDS_A_SECRET)
    plan = LaneId(query.client, query.task, PLAN.lane)
    first = await toolbox.log.first(plan.filter)
    project = getattr((await toolbox.log.envelope(first)).data, "project", None) if first else None
    if query.tool in EDIT_TOOLS:  # Only its goal knows the text that it is to change.
        return CallVerdict()
    call = query.model_dump(include={"tool", "arguments"})
    request = CheckRequested(**call, lane=plan.name, reply_to=PLAN, project=project)
    return CallVerdict(problem=(await _checked(toolbox, plan, request)).problem)


async def _checked(toolbox: Toolbox, lane: LaneId, request: CheckRequested) -> CheckCompleted:
    """Why the call can't work, if its tool can tell that without running it."""
    arguments, details, preview = request.arguments, None, None
    try:
        caller = replace(await toolbox.caller(lane, request.project), branches=request.branches)
        tool = await toolbox.checking(caller, request.tool)
        if tool and tool.check and not argument_error(tool.spec, tool.traits.own(arguments)):
            details = await tool.check(tool.traits.completed(arguments))
        if request.edits and caller.project:
            preview = await toolbox.editor(caller, caller.project).preview(request.edits)
    except _TOOL_ERRORS as error:
        return CheckCompleted(reply_to=request.reply_to, problem=_failure(error).message)
    details = details and sanitise(details)
    return CheckCompleted(reply_to=request.reply_to, details=details, preview=preview)


async def _caller(
    toolbox: Toolbox, lane: LaneId, request: ContextRequested | ToolRequested
) -> ConfiguredCaller:
    caller = await toolbox.caller(lane, request.project)
    return replace(
        caller, branches=request.branches, attachments=request.attachments, limit=request.limit
    )


def _check_approval(tool: Tool, request: ToolRequested) -> None:
    """The goal judged by what it knew of the tool. The server or the config may have changed."""
    if not (tool.traits.safe or request.approval):
        raise ToolError(f"{tool.name} now needs an approval, so it was not run.")
    if tool.traits.completed(request.arguments) != request.arguments:
        raise ToolError(f"The config of {tool.name} has changed meanwhile, so it was not run.")


@dataclass(frozen=True)
class _ToolAttempt:
    claim: ToolStarted
    request: ToolRequested
    tool: Tool
    ask: Ask

    async def run(self) -> Outcome:
        async def ask(question: str) -> str | None:
            """The time that a person takes is not the tool's."""
            clock.reschedule(None)
            answer = await self.ask(question)
            clock.reschedule(asyncio.get_running_loop().time() + self.tool.timeout)
            return answer

        try:
            async with asyncio.timeout(self.tool.timeout) as clock:
                ASK.set(ask)
                result = await self.tool.run(self.request.arguments)
        except TimeoutError:
            return self._no_result(f"The tool gave no result in {self.tool.timeout:g} seconds.")
        except NoResult as error:
            return self._no_result(sanitise(str(error)))
        except _TOOL_ERRORS as error:
            return self._failed(_failure(error))
        text = sanitise(result.text)
        if len(data := text.encode()) > MAX_TOOL_RESULT_BYTES:
            text = data[: MAX_TOOL_RESULT_BYTES - 100].decode(errors="ignore") + _CUT_SHORT
        return ToolCompleted(
            reply_to=self.request.reply_to,
            result=text,
            artifacts=result.artifacts,
            cached=result.cached,
            images=result.images,
            edits=result.edits,
        )

    def cancelled(self) -> Outcome:
        return self._failed(CUT_OFF)

    def _no_result(self, cause: str) -> Outcome:
        if self.tool.traits.changes_nothing:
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
