"""A goal's decisions. It asks for context, model calls, approvals and tools, but never goals."""

from collections.abc import Iterable

from shunter.prompting import compaction
from shunter.prompting.prompts import Prompts
from shunter.rules.arguments import describe_call
from shunter.rules.gaps import CUT_OFF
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
    GoalCompleted,
    GoalDrafted,
    GoalEquipped,
    GoalFailed,
    GoalPlanned,
    GoalPrepared,
    GoalProgress,
    GoalReviewed,
    GoalReworked,
    GoalStarted,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    Message,
    PlanReply,
    ReviewReply,
    ToolCompleted,
    ToolFailed,
    ToolRequested,
    Toolset,
)
from shunter_schemas.artifacts import merged

from . import chat, coding_jobs, requests, tool_calls
from .modes import ChatMode, CommandMode, PlannedMode
from .state import GoalRun

MAX_REFUSALS = 3
MAX_REVIEWS = 3
COMMAND_TRIES = 3
_LONGEST_ACTION = 200


def next_event(prompts: Prompts, goal: GoalRun) -> Event | None:
    """The next event that the goal must append, if any."""
    if (brief := goal.brief) is None or goal.awaited:
        return None
    if goal.cancelling:
        return _failed(goal, CANCELLED)
    if goal.context is None and (not brief.chat or chat.needs_tools(brief)):
        return requests.context(goal, brief)
    match mode := goal.mode:
        case ChatMode(unvalidated=str(reply)):
            return chat.validation(goal, brief, reply)
        case PlannedMode(in_review=True):
            return _next_in_review(prompts, goal, brief, mode)
    if failure := _dead_end(goal, brief) or chat.unfit_validator(goal, brief):
        if isinstance(mode, PlannedMode) and mode.review:
            return _draft_stands(goal, mode)
        return _failed(goal, failure)
    if goal.loop.pending:
        return tool_calls.next_step(goal, brief, goal.loop.pending[0])
    if isinstance(mode, PlannedMode) and mode.steps is None:
        return requests.plan(prompts, goal, brief)
    return requests.step(prompts, goal, brief)


def react(prompts: Prompts, goal: GoalRun, message: Envelope) -> Event:
    """The one event that records an input."""
    match event := message.data:
        case GoalStarted():
            return GoalAccepted(goal=event.goal, brief=event.brief)
        case CancelRequested() if child := goal.cancellable:
            return CancelRequested(child=child, reply_to=goal.route)
        case CancelRequested():
            return _failed(goal, CANCELLED)
    if goal.brief and goal.awaited and goal.awaited.route.lane == message.lane:
        gap = coding_jobs.gap_in(event)
        if isinstance(event, CodingCompleted | CodingFailed):
            event = coding_jobs.as_result(event)
        if change := _take_for_history(prompts, goal, goal.brief, event):
            return change
        if goal.cancelling:
            doubt = tool_calls.in_doubt(goal, event)
            unsure = doubt and Failure(kind="cancelled", code="outcome_unknown", message=doubt)
            return _failed(goal, unsure or CANCELLED, event)
        if reaction := _take_answer(prompts, goal, goal.brief, event, gap):
            return reaction
    return InputIgnored(input=message.type)


def give_up(goal: GoalRun, message: Envelope, failure: Failure) -> Event:
    if goal.cancellable and not goal.cancelling:
        return CancelRequested(child=goal.cancellable, reply_to=goal.route)
    return _failed(goal, failure)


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
        case LlmRequested(action="act" | "command" | "chat"), LlmFailed(failure=failure):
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
            return _failed(goal, failure, answer)
        case _, ContextGathered() as gathered:
            toolset = {name: getattr(gathered, name) for name in Toolset.model_fields}
            if goal.context is None:
                return GoalPrepared(**toolset, goal=goal.id, context=gathered.context)
            return GoalEquipped(**toolset, goal=goal.id)
        case _, CheckCompleted(problem=problem):
            return tool_calls.after_check(goal, brief, problem)
        case ApprovalProposed(action=action), ApprovalResolved() as ruling:
            return tool_calls.after_ruling(goal, brief, action, ruling)
        case ToolRequested(), (ToolCompleted() | ToolFailed()) as end if reply := chat.unvalidated(
            goal
        ):
            verdict = chat.verdict(prompts, goal, brief, end)
            if isinstance(verdict, Failure):
                return _failed(goal, verdict)
            return verdict or _completed(goal, reply)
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
        case _, LlmCompleted() as completed:
            return _take_reply(goal, brief, completed)
        case _, (ContextFailed(failure=failure) | LlmFailed(failure=failure)):
            return _failed(goal, failure, answer)
    return None


def _take_reply(goal: GoalRun, brief: Brief, reply: LlmCompleted) -> Event:
    if reply.parsed is not None and not brief.chat:
        return GoalPlanned(goal=goal.id, steps=PlanReply.model_validate(reply.parsed).steps)
    if not reply.tool_calls and (goal.toolset.validator or _needs_review(brief)):
        return GoalDrafted(goal=goal.id, result=reply.marked_text, cut=reply.cut)
    if not reply.tool_calls:
        return _completed(goal, reply.marked_text, [CUT_OFF] * reply.cut)
    if isinstance(mode := goal.mode, CommandMode) and mode.result is not None:
        # It wants a second call; a direct command's result stands as it is.
        unmade = (tool_calls.beyond_command(goal, call) for call in reply.tool_calls)
        return _completed(goal, mode.result, filter(None, unmade))
    steps = len(mode.steps) if isinstance(mode, PlannedMode) and mode.steps else 1
    calls = reply.tool_calls
    calls = chat.with_new_ids(goal, mode, calls) if isinstance(mode, ChatMode) else calls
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
    if goal.loop.pending or goal.command_done:
        return None
    if isinstance(goal.mode, CommandMode) and goal.mode.errors >= COMMAND_TRIES:
        message = (
            f"No tool call worked in {COMMAND_TRIES} tries. {goal.loop.transcript[-1].content}"
        )
        return Failure(kind="iteration_limit", message=message)
    if goal.loop.iterations >= (limit := brief.task.settings.max_iterations_per_goal):
        message = f"The goal was not reached in {limit} iterations (max_iterations_per_goal)."
        return Failure(kind="iteration_limit", message=message)
    return None


def _needs_review(brief: Brief) -> bool:
    wanted = brief.task.settings.review_complex_goals and not brief.direct
    return wanted and brief.complexity in ("complex", "critical")


def _next_in_review(prompts: Prompts, goal: GoalRun, brief: Brief, mode: PlannedMode) -> Event:
    assert mode.draft, "only a draft is reviewed"
    if mode.review is None or mode.review.round < goal.loop.drafts:
        return requests.review(prompts, goal, brief, mode.draft.result)
    if (points := _findings(mode.review)) and mode.review.round < MAX_REVIEWS:
        findings = "\n".join(f"- {point}" for point in points)
        return GoalReworked(goal=goal.id, text=prompts.text("rework", findings=findings))
    return _draft_stands(goal, mode)


def _findings(review: GoalReviewed) -> list[str]:
    if review.failure or (review.complete and not review.violations):
        return []
    return [*review.missing, *review.violations] or ["The result is incomplete."]


def _draft_stands(goal: GoalRun, mode: PlannedMode) -> GoalCompleted:
    """The draft, with what its last review still found."""
    assert mode.draft, "only a draft is reviewed"
    assert mode.review, "a draft stands only after a review"
    gaps = [Gap(text=f"The review still found: {point}") for point in _findings(mode.review)]
    if failure := mode.review.failure:
        gaps.append(Gap(text=f"A result was not reviewed. {failure.message}", fails=False))
    return _completed(goal, mode.draft.result, gaps + [CUT_OFF] * mode.draft.cut)


def _completed(goal: GoalRun, result: str, gaps: Iterable[Gap] = ()) -> GoalCompleted:
    return GoalCompleted(
        goal=goal.id,
        result=result,
        artifacts=goal.artifacts,
        deeds=goal.deeds,
        gaps=(*goal.gaps, *gaps),
        said=chat.said(goal),
    )


def _failed(goal: GoalRun, failure: Failure, last: Event | None = None) -> GoalFailed:
    """`last` is the awaited child's closing event, of which nothing must be lost."""
    answering = isinstance(goal.awaited, LlmRequested) and goal.awaited.channel == "answer"
    shown = last.response.text if isinstance(last, LlmCompleted | LlmFailed) else ""
    return GoalFailed(
        goal=goal.id if goal.brief else None,
        failure=failure,
        answer=shown if answering else "",
        artifacts=merged([*goal.artifacts, *getattr(last, "artifacts", ())]),
        deeds=goal.deeds,
        gaps=goal.gaps,
        said=chat.said(goal),
    )
