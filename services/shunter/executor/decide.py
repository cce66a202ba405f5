"""A goal's decisions. It asks for context, model calls, approvals and tools, but never goals."""

from shunter.prompting import compaction
from shunter.prompting.prompts import Prompts, bullets
from shunter.tool_calls.arguments import describe_call
from shunter.tool_calls.gaps import CUT_OFF
from shunter_schemas import (
    CANCELLED,
    ApprovalProposed,
    ApprovalResolved,
    Brief,
    CancelRequested,
    CheckCompleted,
    CodingCompleted,
    CodingFailed,
    CodingRequested,
    ContextFailed,
    ContextGathered,
    Envelope,
    Event,
    Failure,
    Gap,
    GoalAccepted,
    GoalDrafted,
    GoalEquipped,
    GoalFailed,
    GoalPlanned,
    GoalPrepared,
    GoalProgress,
    GoalReviewed,
    GoalReworked,
    GoalStarted,
    GoalSteered,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    Message,
    MessagesReceived,
    PlanReply,
    ReviewReply,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    Toolset,
)
from shunter_schemas.artifacts import branches_among

from .goal import chat, coding_jobs, drafts, requests, tool_calls, verdicts
from .goal.endings import completed, failed
from .goal.modes import PlannedMode
from .state import GoalRun

MAX_REFUSALS = 3
_LONGEST_ACTION = 200


def next_event(prompts: Prompts, goal: GoalRun) -> Event | None:
    """The next event that the goal must append, if any."""
    event = _next_event(prompts, goal)
    return event and _with_edits_kept(goal, event)


def react(prompts: Prompts, goal: GoalRun, message: Envelope) -> Event:
    """The one event that records an input."""
    return _with_edits_kept(goal, _react(prompts, goal, message))


def _with_edits_kept(goal: GoalRun, event: Event) -> Event:
    """A goal that is about to fail for good first puts its edits on a branch."""
    if not (isinstance(event, GoalFailed) and goal.brief and goal.edits) or goal.is_failing:
        return event
    is_final = event.failure.kind == "cancelled" or goal.brief.last_attempt
    has_new_branch = branches_among(event.artifacts) != branches_among(goal.artifacts)
    if not is_final or has_new_branch or event.failure.kind == "dead_letter":
        return event
    return coding_jobs.hand_over(goal, goal.brief, event.failure)


def _next_event(prompts: Prompts, goal: GoalRun) -> Event | None:
    if (brief := goal.brief) is None:
        return None
    if goal.awaited:
        return tool_calls.next_alongside(goal, brief)
    if goal.cancelling:
        return failed(goal, CANCELLED)
    if brief.joins:
        return (
            verdicts.joined(goal) if goal.children.jobs else coding_jobs.verification(goal, brief)
        )
    if goal.context is None and (not brief.chat or chat.needs_tools(brief)):
        return requests.context(goal, brief)
    if (unheard := goal.messages[goal.heard :]) and not goal.loop.pending:
        text = prompts.text("steer", messages=bullets(unheard))
        return GoalReworked(goal=goal.id, text=text, heard=len(goal.messages))
    if reply := chat.unvalidated(goal):
        return chat.validation(goal, brief, reply)
    if goal.draft:
        return drafts.next_event(prompts, goal, brief, goal.draft)
    if failure := _dead_end(goal, brief) or chat.unfit_validator(goal, brief):
        if isinstance(mode := goal.mode, PlannedMode) and mode.review and not goal.edits:
            return drafts.draft_stands(goal, mode)
        return failed(goal, failure)
    if goal.loop.pending:
        return tool_calls.next_step(goal, brief, goal.loop.pending[0])
    if isinstance(goal.mode, PlannedMode) and goal.mode.steps is None and _needs_plan(brief):
        return requests.plan(prompts, goal, brief)
    return requests.step(prompts, goal, brief)


def _react(prompts: Prompts, goal: GoalRun, message: Envelope) -> Event:
    match event := message.data:
        case GoalStarted():
            return GoalAccepted(goal=event.goal, brief=event.brief)
        case GoalSteered():
            return MessagesReceived(messages=event.messages)
        case CancelRequested() if child := goal.cancellable:
            return CancelRequested(child=child, reply_to=goal.route)
        case CancelRequested() if not goal.is_failing:
            return failed(goal, CANCELLED)
    goal = goal.turned_to(message.lane)
    if goal.brief and goal.awaited and goal.awaited.route.lane == message.lane:
        gap = coding_jobs.gap_in(event)
        if isinstance(event, CodingCompleted | CodingFailed):
            if (reason := goal.handing_over) and (goal.is_failing or not goal.cancelling):
                return verdicts.after_hand_over(goal, reason, event)
            if goal.is_verifying and not goal.cancelling:
                return verdicts.after_check(prompts, goal, goal.brief, event)
            event = coding_jobs.as_result(event)
        if change := _take_for_history(prompts, goal, goal.brief, event):
            return change
        if goal.cancelling and not goal.alongside:
            doubt = tool_calls.in_doubt(goal, event)
            unsure = doubt and Failure(kind="cancelled", code="outcome_unknown", message=doubt)
            return failed(goal, unsure or CANCELLED, event)
        if reaction := _take_answer(prompts, goal, goal.brief, event, gap):
            return reaction
    return InputIgnored(input=message.type)


def give_up(goal: GoalRun, message: Envelope, failure: Failure) -> Event:
    if goal.cancellable and not goal.cancelling:
        return CancelRequested(child=goal.cancellable, reply_to=goal.route)
    return failed(goal, failure)


def _take_for_history(prompts: Prompts, goal: GoalRun, brief: Brief, answer: Event) -> Event | None:
    """A summary; or the finding that one is needed."""
    match goal.awaited, answer:
        # A summary that is cut off counts too, or it could use up the timeout of every later turn.
        case LlmRequested(action=compaction.ACTION), (LlmCompleted() | LlmFailed()) as reply if (
            brief.chat or not goal.cancelling
        ):
            windows = requests.windows(prompts, goal, brief)
            due = next((window for window in windows if window.due), windows[0])
            return due.compacted(reply)
        case LlmRequested(action="act" | "command" | "answer" | "chat"), LlmFailed(failure=failure):
            overflows = (w.overflowed(failure) for w in requests.windows(prompts, goal, brief))
            return next(filter(None, overflows), None)
    return None


def _take_answer(
    prompts: Prompts, goal: GoalRun, brief: Brief, answer: Event, gap: Gap | None
) -> Event | None:
    match goal.awaited, answer:
        case _, (LlmFailed(failure=failure) | ToolFailed(failure=failure)) if (
            failure.kind == "dead_letter"
        ):
            return failed(goal, failure, answer)
        case _, ContextGathered() as gathered:
            toolset = {name: getattr(gathered, name) for name in Toolset.model_fields}
            if goal.context is None:
                return GoalPrepared(**toolset, goal=goal.id, context=gathered.context)
            return GoalEquipped(**toolset, goal=goal.id)
        case _, CheckCompleted() as checked:
            return tool_calls.after_check(goal, brief, checked)
        case ApprovalProposed(action=action), ApprovalResolved() as ruling:
            return tool_calls.after_ruling(goal, brief, action, ruling)
        case ToolRequested(), (ToolCompleted() | ToolFailed()) as end if reply := chat.unvalidated(
            goal
        ):
            verdict = chat.verdict(prompts, goal, brief, end)
            if isinstance(verdict, Failure):
                return failed(goal, verdict)
            return verdict or completed(goal, reply)
        case (ToolRequested() | CodingRequested()) as run, (ToolCompleted() | ToolFailed()) as end:
            return tool_calls.after_run(goal, brief, run.arguments, end, gap)
        case LlmRequested(action="review"), LlmCompleted(parsed=parsed):
            review = ReviewReply.model_validate(parsed)
            return GoalReviewed(**dict(review), goal=goal.id, round=goal.loop.drafts)
        case LlmRequested(action="review"), LlmFailed(failure=failure):
            unchecked = {"complete": False, "missing": (), "failure": failure}
            return GoalReviewed.model_validate(
                unchecked | {"goal": goal.id, "round": goal.loop.drafts}
            )
        case _, LlmCompleted() as said:
            return _take_reply(goal, brief, said)
        case _, (ContextFailed(failure=failure) | LlmFailed(failure=failure)):
            return failed(goal, failure, answer)
    return None


def _take_reply(goal: GoalRun, brief: Brief, reply: LlmCompleted) -> Event:
    if reply.parsed is not None and not brief.chat:
        return GoalPlanned(goal=goal.id, steps=PlanReply.model_validate(reply.parsed).steps)
    if not reply.tool_calls and drafts.needs_a_look(goal, brief):
        return GoalDrafted(goal=goal.id, result=reply.marked_text, cut=reply.cut)
    if not reply.tool_calls:
        return completed(goal, reply.marked_text, [CUT_OFF] if reply.cut else [])
    steps = len(mode.steps) if isinstance(mode := goal.mode, PlannedMode) and mode.steps else 1
    calls = chat.with_new_ids(goal, reply.tool_calls)
    return GoalProgress(
        goal=goal.id,
        step=min(goal.loop.iterations + 1, steps),
        of=steps,
        action=", ".join(describe_call(c.name, c.arguments) for c in calls)[:_LONGEST_ACTION],
        message=Message(
            role="assistant",
            content=reply.text,
            tool_calls=calls,
            reasoning=reply.response.thoughts,
        ),
    )


def _dead_end(goal: GoalRun, brief: Brief) -> Failure | None:
    if goal.loop.refusals >= MAX_REFUSALS:
        message = "The model kept repeating tool calls, or naming tools that don't exist."
        return Failure(kind="stuck", message=message)
    if goal.loop.pending:
        return None
    if goal.loop.iterations >= (limit := brief.task.settings.max_iterations_per_goal):
        message = f"The goal was not reached in {limit} iterations (max_iterations_per_goal)."
        return Failure(kind="iteration_limit", message=message)
    return None


def _needs_plan(brief: Brief) -> bool:
    """A task's only goal has just been thought through, and a simple one needs no thought."""
    return not brief.alone and brief.complexity != "simple"
