"""The decisions about one tool call: refuse it, ask for approval or run it, and report it."""

from functools import partial
from typing import Literal

from shunter.base.digests import digest
from shunter.base.errors import suggest
from shunter.base.json_schema import argument_error
from shunter.base.text import shortened
from shunter.rules.arguments import describe_call
from shunter.rules.binding import CHANGED
from shunter_schemas import (
    Action,
    ApprovalProposed,
    ApprovalResolved,
    Artifact,
    Brief,
    CallRecord,
    Event,
    Failure,
    Gap,
    GoalObserved,
    Json,
    Note,
    Question,
    ToolAction,
    ToolCall,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    ToolSpec,
)
from shunter_schemas.approvals import DEADLINE

from . import coding_jobs, requests
from .builtin.goal_tools import ASK_USER, CHANGE_CODE, NOTIFY_USER, SEARCH_TOOLS
from .state import GoalRun, Running

LONGEST_RESULT = 12_000
_LONGEST_RETELLING = 300
_LONGEST_CALL = 200
_ONE_CALL = "a direct command gets one call."


def next_step(goal: GoalRun, brief: Brief, call: ToolCall) -> Event:
    """The next event for the first pending call."""
    if goal.command_done:
        return _error(goal, f"This call was not run: {_ONE_CALL}", gap=beyond_command(goal, call))
    if call.name == SEARCH_TOOLS and goal.loop.searched:
        return _found(goal)
    if call.name in goal.toolset.others and not goal.loop.searched:
        return requests.search(goal, brief, call.name)
    if (spec := goal.spec_of(call.name)) is None:
        fix = suggest(call.name, [tool.name for tool in goal.tools])
        return _error(goal, f'There is no tool "{call.name}". {fix}', refused=True)
    traits = goal.traits_of(call.name)
    arguments = _arguments(goal)
    if reason := _why_not_again(goal, brief, call, arguments):
        return _error(goal, reason, refused=True)
    if traits.safe and call.name not in (ASK_USER.name, NOTIFY_USER.name, SEARCH_TOOLS):
        return _run(goal, brief, arguments, approval=None)
    # Nobody is asked about a call that could not run.
    if problem := argument_error(spec, traits.own(arguments)):
        return _error(goal, problem, gap=_gap(goal, arguments, f"was not run. {problem}"))
    if call.name == SEARCH_TOOLS:
        return requests.search(goal, brief, arguments["query"])
    if traits.checked:
        return requests.check(goal, brief, call.name, arguments)
    return _propose(goal, brief, _action(goal, spec, arguments))


def after_check(goal: GoalRun, brief: Brief, problem: str | None) -> Event:
    spec, arguments = goal.spec_of(goal.loop.pending[0].name), _arguments(goal)
    assert spec, "only a tool that the goal has is asked"
    if problem is None:
        return _propose(goal, brief, _action(goal, spec, arguments))
    gap = _gap(goal, arguments, f"was not run. {problem}")
    return _error(goal, problem, gap=_open_to_any(gap))


def beyond_command(goal: GoalRun, call: ToolCall) -> Gap | None:
    """A write that a direct command wants after its one call."""
    if goal.traits_of(call.name).reads or goal.repeats(call):
        return None
    return Gap(text=f"{_described(goal, call.name, call.arguments)} was not run: {_ONE_CALL}")


def after_ruling(goal: GoalRun, brief: Brief, action: Action, ruling: ApprovalResolved) -> Event:
    reason = f" The reason: {ruling.reason}" if ruling.reason else ""
    approved = ruling.decision == "approve"
    match action:
        case Note():
            return _told(goal, "The note is left.", "done")
        case Question() if approved:
            return _told(goal, f"The user answers: {ruling.answer or 'Go ahead.'}", "done")
        case Question():
            return _told(goal, f"The user gave no answer.{reason}", "rejected")
    assert isinstance(action, ToolAction)
    if ruling.arguments is not None:
        return _run(goal, brief, ruling.arguments, approval=ruling.id or ruling.by)
    declined = partial(_gap, goal, action.arguments, fails=ruling.by == DEADLINE)
    wish = f" The user wants this instead: {ruling.instruction}" if ruling.instruction else ""
    if action.unknown_outcome:
        text = f"{action.unknown_outcome} It was not run again.{reason}{wish}"
        gap = declined("may or may not have taken effect, and was not run again.")
        return _told(goal, text, "unknown", action.arguments, gap=gap)
    if ruling.instruction:
        text, gap = f"This call was not run.{wish}", declined(f"was sent back.{wish}")
        return GoalObserved(goal=goal.id, text=text, succeeded=False, gap=_open_to_any(gap))
    text = f"This call was rejected, and was not run.{reason}"
    return _told(goal, text, "rejected", action.arguments, gap=declined(f"was rejected.{reason}"))


def after_run(
    goal: GoalRun,
    brief: Brief,
    arguments: Json,
    outcome: ToolCompleted | ToolFailed,
    gap: Gap | None = None,
) -> Event:
    """`gap` is what a call that has worked still leaves undone."""
    call, edited = goal.loop.pending[0], ""
    traits = goal.traits_of(call.name)
    if arguments != traits.completed(call.arguments):
        ran = _shortened(describe_call(call.name, traits.own(arguments)))
        edited = f"The user edited this call. What ran instead: {ran}\n\n"
    if isinstance(outcome, ToolCompleted):
        text, found = edited + _shortened(outcome.result), outcome.artifacts
        return _told(goal, text, None if traits.reads else "done", arguments, found, gap)
    failure = outcome.failure
    if failure.code == CHANGED.code:
        return requests.search(goal, brief, call.name)  # For the tool as it is now, to ask again.
    if failure.kind == "outcome_unknown" and (spec := goal.spec_of(call.name)):
        again = ToolAction(
            tool=spec, traits=traits, arguments=arguments, unknown_outcome=failure.message
        )
        return _propose(goal, brief, again)
    text = edited + _shortened(f"Error: {failure.message}")
    return GoalObserved(
        goal=goal.id,
        text=text,
        succeeded=False,
        unsent=failure.code == "unsent",
        gap=_gap(goal, arguments, f"failed. {failure.message}"),
    )


def in_doubt(goal: GoalRun, last: Event) -> str | None:
    """For a goal that is cancelled: a sentence on a write that may have taken effect."""
    match goal.awaited, last:
        case ToolRequested() as call, ToolFailed(failure=Failure(code="outcome_unknown")):
            tool, arguments = call.tool, call.arguments
        case ApprovalProposed(action=ToolAction(unknown_outcome=str()) as action), _:
            tool, arguments = action.tool.name, action.arguments
        case _:
            return None
    described = shortened(describe_call(tool, arguments), _LONGEST_RETELLING)
    return None if goal.traits_of(tool).reads else f"{described} may or may not have taken effect."


def _why_not_again(goal: GoalRun, brief: Brief, call: ToolCall, arguments: Json) -> str | None:
    settled = (*brief.earlier_deeds, *(deed for deed in goal.deeds if deed.outcome != "done"))
    for deed in settled:
        if (deed.tool, deed.arguments) == (call.name, arguments):
            return f"This very call was made before, and is not run again. Then: {deed.told}"
    if goal.repeats(call):
        return "You already made this very call, and its result is above. Don't repeat it."
    return None


def _action(goal: GoalRun, spec: ToolSpec, arguments: Json) -> Action:
    if spec.name == ASK_USER.name:
        return Question(text=arguments["question"])
    if spec.name == NOTIFY_USER.name:
        return Note(text=arguments["note"])
    later_writes = goal.brief.later_writes if goal.brief else ()
    return ToolAction(
        tool=spec,
        traits=goal.traits_of(spec.name),
        arguments=arguments,
        retry=goal.loop.retries(goal.loop.pending[0]),
        changed=goal.loop.outdated is not None,
        made_by_original=digest(spec.name, arguments) in later_writes,
    )


def _arguments(goal: GoalRun) -> Json:
    """Those of the first pending call. A person's edit outlasts a change of the tool."""
    call = goal.loop.pending[0]
    given = call.arguments if goal.loop.outdated is None else goal.loop.outdated
    return goal.traits_of(call.name).completed(given)


def _gap(goal: GoalRun, arguments: Json, fate: str, *, fails: bool = True) -> Gap | None:
    """The gap if the first pending call ends like this. A read leaves none."""
    if goal.traits_of(tool := goal.loop.pending[0].name).reads:
        return None
    text = f"{_described(goal, tool, arguments)} {shortened(fate, _LONGEST_RETELLING)}"
    text = " ".join(text.split())
    return Gap(text=text, fails=fails, tool=tool, arguments=arguments, turn=goal.loop.iterations)


def _open_to_any(gap: Gap | None) -> Gap | None:
    """Its target may be just what was wrong, so any later call of the tool makes it good."""
    return gap and gap.model_copy(update={"arguments": {}})


def _described(goal: GoalRun, tool: str, arguments: Json) -> str:
    return shortened(describe_call(tool, goal.traits_of(tool).own(arguments)), _LONGEST_CALL)


def _propose(goal: GoalRun, brief: Brief, action: Action) -> ApprovalProposed:
    settings = brief.task.settings
    return ApprovalProposed(
        reply_to=goal.route,
        action=action,
        require_approval=settings.require_approval,
        timeout_seconds=settings.patience(brief.task.priority),
    )


def _run(goal: GoalRun, brief: Brief, arguments: Json, approval: str | None) -> Running:
    if goal.loop.pending[0].name == CHANGE_CODE and approval:
        return coding_jobs.request(goal, brief, arguments, approval)
    return ToolRequested(
        call=f"{goal.lane}-tool-{goal.children.tool_runs + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        tool=goal.loop.pending[0].name,
        arguments=arguments,
        leave=approval,
        binding=goal.traits_of(goal.loop.pending[0].name).binding,
        branches=goal.branches,
    )


def _found(goal: GoalRun) -> GoalObserved:
    found = ", ".join(goal.toolset.found)
    text = f"You now have these tools: {found}." if found else "No tool matches. Try other words."
    return GoalObserved(goal=goal.id, text=text, succeeded=True)


def _told(
    goal: GoalRun,
    text: str,
    outcome: Literal["done", "rejected", "unknown"] | None,
    arguments: Json | None = None,
    artifacts: tuple[Artifact, ...] = (),
    gap: Gap | None = None,
) -> GoalObserved:
    """With an outcome, the call goes on record as a deed."""
    call, told = goal.loop.pending[0], shortened(text, _LONGEST_RETELLING)
    arguments = call.arguments if arguments is None else arguments
    return GoalObserved(
        goal=goal.id,
        text=text,
        succeeded=outcome in (None, "done"),
        deed=CallRecord(tool=call.name, arguments=arguments, outcome=outcome, told=told)
        if outcome
        else None,
        artifacts=artifacts,
        gap=gap,
    )


def _error(
    goal: GoalRun, reason: str, *, refused: bool = False, gap: Gap | None = None
) -> GoalObserved:
    text = f"Error: {reason}"
    return GoalObserved(goal=goal.id, text=text, succeeded=False, refused=refused, gap=gap)


def _shortened(result: str) -> str:
    """The model gets the start of a long result; the tool's own event keeps the whole."""
    if len(result) <= LONGEST_RESULT:
        return result
    shown, total = result[:LONGEST_RESULT], result.count("\n") + 1
    if lines := shown.count("\n"):
        extent = f"{lines:,} of {total:,} lines"
    else:
        extent = f"{len(shown):,} of {len(result):,} characters"
    return f"{shown}\n[Shortened: this is the first {extent}.]"
