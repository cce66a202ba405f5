"""The decisions about one tool call: refuse it, ask for approval or run it, and report it."""

from dataclasses import replace
from functools import partial
from typing import Literal

from shunter.base.digests import digest
from shunter.base.errors import suggest
from shunter.base.json_schema import argument_error
from shunter.base.text import shortened
from shunter.tool_calls.arguments import describe_call
from shunter.tool_calls.binding import CHANGED
from shunter.tool_calls.gaps import EDIT_TOOLS
from shunter.tool_calls.names import is_outside
from shunter_schemas import (
    Action,
    ApprovalProposed,
    ApprovalResolved,
    Artifact,
    Brief,
    CallRecord,
    CancelRequested,
    CheckCompleted,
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
from shunter_schemas.attachments import IMAGE_SCHEME
from shunter_schemas.tools import RUN_COMMAND

from ..memory import reach
from ..state import GoalRun, Running
from ..tools.builtin.goal_tools import ASK_USER, CHANGE_CODE, NOTIFY_USER, PUSH_BRANCH, SEARCH_TOOLS
from . import coding_jobs, requests
from .commands import is_edit

_MOST_AT_ONCE = 8
_LONGEST_RETELLING = 300
_LONGEST_CALL = 200
_UNCHANGED = "The result is the same as when you made this call before. It is above."
_OWN_WAY = (ASK_USER.name, NOTIFY_USER.name, SEARCH_TOOLS, RUN_COMMAND)
"""The tools whose arguments the goal checks, as they don't run in the executor."""


def next_step(goal: GoalRun, brief: Brief, call: ToolCall) -> Event:
    """The next event for the first pending call."""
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
    if (
        traits.safe
        and call.name not in _OWN_WAY
        and not _is_wide_memory(goal, call.name, arguments)
    ):
        return _run(goal, brief, arguments, approval=None)
    # Nobody is asked about a call that could not run.
    if problem := argument_error(spec, traits.own(arguments)):
        return _error(goal, problem, gap=_gap(goal, arguments, f"was not run. {problem}"))
    if call.name == SEARCH_TOOLS:
        return requests.search(goal, brief, arguments["query"])
    if call.name == RUN_COMMAND and traits.safe:
        return _run(goal, brief, arguments, approval=None)
    if call.name == PUSH_BRANCH and goal.edits:  # Then the same call comes here again.
        return coding_jobs.verification(goal, brief)
    if (edits := _to_preview(goal)) or traits.checked:
        return requests.check(goal, brief, call.name, arguments, edits)
    return _propose(goal, brief, _action(goal, spec, arguments))


def _is_wide_memory(goal: GoalRun, tool: str, arguments: Json) -> bool:
    if tool != reach.REMEMBER or goal.brief is None:
        return False
    task = goal.brief.task
    return reach.needs_approval(arguments, task.project, (task.text, *goal.brief.messages))


def _to_preview(goal: GoalRun) -> tuple[ToolCall, ...]:
    """The edits of this turn, if the first may need an approval and doesn't show them all."""
    first = goal.loop.pending[0]
    if goal.edits or not is_edit(first):
        return ()
    specs = ((call, goal.spec_of(call.name)) for call in goal.loop.pending if is_edit(call))
    edits = tuple(call for call, spec in specs if spec and not argument_error(spec, call.arguments))
    hides_some = first.name in ("write_file", "delete_file") or first.arguments.get("replace_all")
    return edits if len(edits) > 1 or hides_some else ()


def next_alongside(goal: GoalRun, brief: Brief) -> Event | None:
    """The event to append while a read runs: the turn's next read, or the cancel of a read."""
    if goal.cancelling:
        running = (read.cancel_route for read in goal.alongside)
        first = [goal.cancellable] if goal.cancellable else []
        child = next((r for r in (*first, *running) if r not in goal.told_to_stop), None)
        return CancelRequested(child=child, reply_to=goal.route) if child else None
    count, pending = 1 + len(goal.alongside), goal.loop.pending
    if not isinstance(goal.awaited, ToolRequested) or count >= min(len(pending), _MOST_AT_ONCE):
        return None
    if not all(_is_plain_read(goal, call) for call in (pending[0], pending[count])):
        return None
    next_one = replace(goal, loop=replace(goal.loop, pending=pending[count:], outdated=None))
    return _run(next_one, brief, _arguments(next_one), approval=None)


def _is_plain_read(goal: GoalRun, call: ToolCall) -> bool:
    known = goal.spec_of(call.name) is not None and call.name not in _OWN_WAY
    return known and goal.traits_of(call.name).reads


def after_check(goal: GoalRun, brief: Brief, checked: CheckCompleted) -> Event:
    spec, arguments = goal.spec_of(goal.loop.pending[0].name), _arguments(goal)
    assert spec, "only a tool that the goal has is asked"
    if checked.problem is None:
        return _propose(goal, brief, _action(goal, spec, arguments, checked))
    gap = _gap(goal, arguments, f"was not run. {checked.problem}")
    return _error(goal, checked.problem, gap=_open_to_any(gap))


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
    event = _after_run(goal, brief, arguments, outcome, gap)
    if goal.alongside and isinstance(goal.awaited, ToolRequested):
        return event.model_copy(update={"call": goal.awaited.call})
    return event


def _after_run(
    goal: GoalRun,
    brief: Brief,
    arguments: Json,
    outcome: ToolCompleted | ToolFailed,
    gap: Gap | None,
) -> Event:
    call, edited, limit = goal.loop.pending[0], "", _limit(goal, brief)
    traits = goal.traits_of(call.name)
    if arguments != traits.completed(call.arguments):
        ran = _shortened(describe_call(call.name, traits.own(arguments)), limit)
        edited = f"The user edited this call. What ran instead: {ran}\n\n"
    if isinstance(outcome, ToolCompleted):
        text = edited + _shortened(outcome.result, limit)
        if traits.changes_nothing and not outcome.images and goal.loop.shows(call, text):
            return _unchanged(goal, call, text)
        done: Literal["done"] | None = None if traits.changes_nothing else "done"
        lane = goal.awaited.route.lane if goal.awaited else ""
        images = tuple(f"{IMAGE_SCHEME}/{lane}/{n}" for n in range(len(outcome.images)))
        told = _told(goal, text, done, arguments, outcome.artifacts, gap)
        return told.model_copy(update={"images": images, "edits": outcome.edits})
    failure, spec = outcome.failure, goal.spec_of(call.name)
    if failure.code == CHANGED.code:
        return requests.search(goal, brief, call.name)  # For the tool as it is now, to ask again.
    if failure.kind == "outcome_unknown" and spec and not goal.alongside:
        again = ToolAction(
            tool=spec, traits=traits, arguments=arguments, unknown_outcome=failure.message
        )
        return _propose(goal, brief, again)
    text = edited + _shortened(f"Error: {failure.message}", limit)
    if traits.changes_nothing and failure.code != "unsent" and goal.loop.shows(call, text):
        return _unchanged(goal, call, text).model_copy(update={"succeeded": False})
    return GoalObserved(
        goal=goal.id,
        text=text,
        succeeded=False,
        unsent=failure.code == "unsent",
        gap=_gap(goal, arguments, f"failed. {failure.message}"),
    )


def unpushed(goal: GoalRun, failure: Failure) -> GoalObserved:
    """The result of a push whose edits have not come through their check."""
    text = f"Nothing is pushed. {failure.message}"
    gap = _gap(goal, _arguments(goal), f"was not run. {failure.message}")
    return _error(goal, text, gap=_open_to_any(gap))


def _unchanged(goal: GoalRun, call: ToolCall, result: str) -> GoalObserved:
    """The result of a read that has given the same as before.

    To look again at what may have changed is no sign of being stuck, except in a chat.
    """
    is_own = not is_outside(call.name) and goal.traits_of(call.name).reads
    if not (goal.repeats(call) and (is_own or (goal.brief and goal.brief.chat))):
        return GoalObserved(goal=goal.id, text=min(result, _UNCHANGED, key=len), succeeded=True)
    text = f"Error: {_UNCHANGED} Don't repeat it: answer, or try something else."
    return GoalObserved(goal=goal.id, text=text, succeeded=False, refused=True)


def _limit(goal: GoalRun, brief: Brief) -> int:
    """Many calls of one turn share what two may have."""
    turn = next(each for each in reversed(goal.loop.transcript) if each.tool_calls)
    return max(requests.longest_result(brief) * 2 // max(len(turn.tool_calls), 2), 1000)


def in_doubt(goal: GoalRun, last: Event) -> str | None:
    """A sentence on a write of a cancelled goal that may have taken effect, if there is one."""
    match goal.awaited, last:
        case ToolRequested() as call, ToolFailed(failure=Failure(code="outcome_unknown")):
            tool, arguments = call.tool, call.arguments
        case ApprovalProposed(action=ToolAction(unknown_outcome=str()) as action), _:
            tool, arguments = action.tool.name, action.arguments
        case _:
            return None
    described = shortened(describe_call(tool, arguments), _LONGEST_RETELLING)
    if goal.traits_of(tool).changes_nothing or tool in EDIT_TOOLS:
        return None
    return f"{described} may or may not have taken effect."


def _why_not_again(goal: GoalRun, brief: Brief, call: ToolCall, arguments: Json) -> str | None:
    settled = (
        *brief.earlier_records,
        *(record for record in goal.records if record.outcome != "done"),
    )
    for record in settled:
        if record.tool == call.name and arguments in (record.arguments, record.edited_from):
            return f"This very call was made before, and is not run again. Then: {record.told}"
    if not goal.traits_of(call.name).changes_nothing and goal.repeats(call):
        return "You already made this very call, and its result is above. Don't repeat it."
    return None


def _action(
    goal: GoalRun, spec: ToolSpec, arguments: Json, checked: CheckCompleted | None = None
) -> Action:
    if spec.name == ASK_USER.name:
        return Question(text=arguments["question"])
    if spec.name == NOTIFY_USER.name:
        return Note(text=arguments["note"])
    later_writes = goal.brief.later_writes if goal.brief else ()
    earlier_writes = set(goal.brief.task.earlier_writes if goal.brief else ())
    call = digest(spec.name, arguments)
    traits = goal.traits_of(spec.name)
    if checked and checked.details:
        traits = traits.model_copy(update={"target": f"{traits.target} {checked.details}"})
    return ToolAction(
        tool=spec,
        traits=traits,
        preview=checked.preview if checked else None,
        arguments=arguments,
        retry=goal.loop.retries(goal.loop.pending[0]),
        changed=goal.loop.outdated is not None,
        made_by_original=call in later_writes,
        wide_memory=_is_wide_memory(goal, spec.name, arguments),
        used_by_earlier_try=not earlier_writes.isdisjoint((spec.name, call)),
    )


def _arguments(goal: GoalRun) -> Json:
    """The first pending call's arguments. A person's edit of them outlasts a change of the tool."""
    call = goal.loop.pending[0]
    given = call.arguments if goal.loop.outdated is None else goal.loop.outdated
    return goal.traits_of(call.name).completed(given)


def _gap(goal: GoalRun, arguments: Json, fate: str, *, fails: bool = True) -> Gap | None:
    """The gap if the first pending call ends like this. A read leaves none."""
    if goal.traits_of(tool := goal.loop.pending[0].name).changes_nothing:
        return None
    text = f"{_described(goal, tool, arguments)} {shortened(fate, _LONGEST_RETELLING)}"
    text, turn = " ".join(text.split()), goal.loop.iterations
    gap = Gap(text=text, fails=fails, tool=tool, arguments=arguments, turn=turn)
    return _open_to_any(gap) if tool in EDIT_TOOLS and fails else gap


def _open_to_any(gap: Gap | None) -> Gap | None:
    """A gap that any later call of the tool closes, as its target may have been wrong."""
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
        approval=approval,
        binding=goal.traits_of(goal.loop.pending[0].name).binding,
        branches=goal.branches,
        attachments=brief.task.all_attachments,
        limit=_limit(goal, brief),
        patience=brief.task.settings.patience(brief.task.priority),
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
    """The event that gives the model a call's result. With an outcome, the call goes on record."""
    call, told = goal.loop.pending[0], shortened(text, _LONGEST_RETELLING)
    own = goal.traits_of(call.name).completed(call.arguments)
    ran: Json = {"arguments": call.arguments if arguments is None else arguments}
    ran |= {} if arguments in (None, own) else {"edited_from": own}
    return GoalObserved(
        goal=goal.id,
        text=text,
        succeeded=outcome in (None, "done"),
        record=CallRecord(tool=call.name, **ran, outcome=outcome, told=told) if outcome else None,
        artifacts=artifacts,
        gap=gap,
    )


def _error(
    goal: GoalRun, reason: str, *, refused: bool = False, gap: Gap | None = None
) -> GoalObserved:
    text = f"Error: {reason}"
    return GoalObserved(goal=goal.id, text=text, succeeded=False, refused=refused, gap=gap)


def _shortened(result: str, limit: int) -> str:
    """The model gets the start of a long result; the tool's own event keeps the whole."""
    if len(result) <= limit:
        return result
    shown, total = result[:limit], result.count("\n") + 1
    if lines := shown.count("\n"):
        extent = f"{lines:,} of {total:,} lines"
    else:
        extent = f"{len(shown):,} of {len(result):,} characters"
    return f"{shown}\n[Shortened: this is the first {extent}.]"
