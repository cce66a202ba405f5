"""A chat's turn: its validator, and what is remembered of it."""

from contextlib import suppress
from itertools import chain, count

from shunter.base.json_schema import inlined
from shunter.base.text import parse_json, shortened
from shunter.prompting.prompts import Prompts, recalled
from shunter_schemas import (
    Brief,
    Failure,
    GoalReworked,
    Message,
    Task,
    ToolCall,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
)
from shunter_schemas.attachments import image_type

from ..state import GoalRun
from .modes import ChatMode

RETRIES = 2
_LONGEST_REASON = 2000
_CUT_OFF = "The turn ended before this call had a result."


def needs_tools(brief: Brief) -> bool:
    reply = brief.task.structured
    return bool(tools_for(brief.task) or (reply and reply.validator))


def tools_for(task: Task) -> tuple[str, ...]:
    """The tools of a turn: its conversation's, and those that read what it has been given."""
    has_files = any(not image_type(each.name) for each in task.all_attachments)
    reads = has_files or (task.project and task.reply and not task.setup)
    own = task.setup.tools if task.setup else ()
    return (*own, "read_file", "list_files", "search_files") if reads else own


def unfit_validator(goal: GoalRun, brief: Brief) -> Failure | None:
    """A validator that would see nothing of the reply, or could never be called."""
    validator, wanted = goal.toolset.validator, brief.task.structured
    if not (
        validator and wanted and (fields := inlined(wanted.json_schema or {}).get("properties"))
    ):
        return None
    given = goal.traits_of(validator.name).completed(fields)
    if lacking := [name for name in validator.parameters.get("required", ()) if name not in given]:
        problem = f'needs "{lacking[0]}", which is neither a field of the reply nor the state'
    elif fields.keys().isdisjoint(validator.parameters.get("properties", ())):
        problem = f"has no argument for any of the reply's fields: {', '.join(fields)}"
    else:
        return None
    return Failure(kind="tool_failed", message=f"The validator {validator.name} {problem}.")


def unvalidated(goal: GoalRun) -> str | None:
    """The reply that waits for the validator, if the goal is a chat's turn that has one."""
    return goal.mode.unvalidated if isinstance(goal.mode, ChatMode) else None


def validation(goal: GoalRun, brief: Brief, reply: str) -> ToolRequested:
    """The validator gets those fields of the reply that it has arguments for."""
    validator = goal.toolset.validator
    assert validator, "only a turn with a validator has a draft"
    takes = validator.parameters.get("properties", {})
    fields = {name: value for name, value in parse_json(reply).items() if name in takes}
    return ToolRequested(
        call=f"{goal.lane}-tool-{goal.children.tool_runs + 1}",
        reply_to=goal.route,
        project=brief.task.project,
        tool=validator.name,
        arguments=goal.traits_of(validator.name).completed(fields),
        branches=goal.branches,
    )


def verdict(
    prompts: Prompts, goal: GoalRun, brief: Brief, outcome: ToolCompleted | ToolFailed
) -> GoalReworked | Failure | None:
    """What follows from the validator's result, or None if the reply stands."""
    if isinstance(outcome, ToolFailed) and outcome.failure.code == "unsent":
        return outcome.failure
    reason = outcome.failure.message if isinstance(outcome, ToolFailed) else _objection(outcome)
    if reason is None:
        return None
    reason, wanted = shortened(reason, _LONGEST_REASON), brief.task.structured
    if goal.loop.drafts <= (
        RETRIES if wanted is None or wanted.retries is None else wanted.retries
    ):
        return GoalReworked(goal=goal.id, text=prompts.text("rejected", reason=reason))
    which = f"{goal.loop.drafts} replies. The last" if goal.loop.drafts > 1 else "the reply"
    return Failure(kind="reply_rejected", message=f"The validator rejected {which}: {reason}")


def said(goal: GoalRun) -> tuple[Message, ...]:
    """The messages between the turn's own and its ending. Every call in them has a result."""
    if not isinstance(goal.mode, ChatMode):
        return ()
    messages = goal.loop.history.messages[:-1] if unvalidated(goal) else goal.loop.history.messages
    open_calls = (
        Message(role="tool", content=_CUT_OFF, tool_call_id=c.id) for c in goal.loop.pending
    )
    return (*recalled(goal.loop.history.summary, in_goal=True), *messages, *open_calls)


def with_new_ids(goal: GoalRun, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
    """Shunter's own ids for calls are the same in every task, and Anthropic refuses a repeat."""
    earlier = goal.mode.earlier.messages if isinstance(goal.mode, ChatMode) else ()
    taken = {message.tool_call_id for message in (*earlier, *goal.loop.transcript)}

    def renamed(call: ToolCall) -> ToolCall:
        ids = chain([call.id], (f"{call.id}-{number}" for number in count(2)))
        taken.add(id := next(id for id in ids if id not in taken))
        return call.model_copy(update={"id": id})

    return tuple(map(renamed, calls))


def _objection(outcome: ToolCompleted) -> str | None:
    """The validator's objection.

    Only a plain yes counts as none, so an odd one lets nothing pass.
    """
    with suppress(ValueError):
        match parse_json(outcome.result):
            case True | {"valid": True}:
                return None
            case {"reason": str(reason)} if reason:
                return reason
            case False | {"valid": False}:
                return "It is not valid."
    return outcome.result
