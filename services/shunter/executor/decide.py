"""A goal's decisions. It asks for context, model calls, approvals and tools, but never goals."""

from collections.abc import Iterable

from shunter.base.text import shortened
from shunter.prompting import compaction
from shunter.prompting.prompts import Prompts, bullets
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
    GoalSteered,
    GoalVerified,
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
from shunter_schemas.artifacts import branches_among, merged

from .goal import chat, coding_jobs, requests, tool_calls
from .goal.modes import PlannedMode
from .state import GoalRun

MAX_REFUSALS = 3
MAX_REMINDERS = 2
MAX_REVIEWS = 3
MAX_VERIFICATIONS = 3
_LONGEST_ACTION = 200
_NO_EDIT = Gap(text="No file was changed.", fails=False)  # The code may have been wanted as text.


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
        return _failed(goal, CANCELLED)
    if brief.joins:
        return _joined(goal) if goal.children.jobs else coding_jobs.verification(goal, brief)
    if goal.context is None and (not brief.chat or chat.needs_tools(brief)):
        return requests.context(goal, brief)
    if (unheard := goal.messages[goal.heard :]) and not goal.loop.pending:
        text = prompts.text("steer", messages=bullets(unheard))
        return GoalReworked(goal=goal.id, text=text, heard=len(goal.messages))
    if reply := chat.unvalidated(goal):
        return chat.validation(goal, brief, reply)
    if goal.draft:
        return _next_for_draft(prompts, goal, brief, goal.draft)
    if failure := _dead_end(goal, brief) or chat.unfit_validator(goal, brief):
        if isinstance(mode := goal.mode, PlannedMode) and mode.review and not goal.edits:
            return _draft_stands(goal, mode)
        return _failed(goal, failure)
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
            return _failed(goal, CANCELLED)
    goal = goal.turned_to(message.lane)
    if goal.brief and goal.awaited and goal.awaited.route.lane == message.lane:
        gap = coding_jobs.gap_in(event)
        if isinstance(event, CodingCompleted | CodingFailed):
            if (reason := goal.handing_over) and (goal.is_failing or not goal.cancelling):
                return _take_branch(goal, reason, event)
            if (goal.draft or goal.brief.joins) and not goal.cancelling:
                return _take_verdict(prompts, goal, goal.brief, event)
            event = coding_jobs.as_result(event)
        if change := _take_for_history(prompts, goal, goal.brief, event):
            return change
        if goal.cancelling and not goal.alongside:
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
            return _failed(goal, failure, answer)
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
    unsettled = goal.toolset.validator or goal.edits or goal.heard < len(goal.messages)
    if not reply.tool_calls and (unsettled or _owes_an_edit(goal) or requests.needs_review(brief)):
        return GoalDrafted(goal=goal.id, result=reply.marked_text, cut=reply.cut)
    if not reply.tool_calls:
        return _completed(goal, reply.marked_text, [CUT_OFF] * reply.cut)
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


def _owes_an_edit(goal: GoalRun) -> bool:
    """A small model often describes a fix, and calls that done."""
    # Such a model also gives any question about code the topic code_change.
    if goal.brief is None or goal.brief.topic != "code_change" or goal.brief.only_asks:
        return False
    return bool(goal.spec_of("edit_file")) and not (goal.deeds or goal.edits)


def _next_for_draft(prompts: Prompts, goal: GoalRun, brief: Brief, draft: GoalDrafted) -> Event:
    if goal.edits and goal.failed_check:
        return coding_jobs.hand_over(goal, brief, coding_jobs.not_passing(goal.failed_check))
    if goal.edits:
        return coding_jobs.verification(goal, brief)
    if _owes_an_edit(goal) and goal.loop.drafts <= MAX_REMINDERS:
        return GoalReworked(goal=goal.id, text=prompts.text("no_edit"), must_call=True)
    if not (isinstance(mode := goal.mode, PlannedMode) and requests.needs_review(brief)):
        gaps = [CUT_OFF] * draft.cut + [_NO_EDIT] * _owes_an_edit(goal)
        return _completed(goal, draft.result, gaps)
    if mode.review is None or mode.review.round < goal.loop.drafts:
        return requests.review(prompts, goal, brief, draft.result)
    if (points := _findings(mode.review)) and mode.review.round < MAX_REVIEWS:
        return GoalReworked(goal=goal.id, text=prompts.text("rework", findings=bullets(points)))
    return _draft_stands(goal, mode)


def _take_verdict(
    prompts: Prompts, goal: GoalRun, brief: Brief, end: CodingCompleted | CodingFailed
) -> Event:
    """The end of the verification of the goal's own edits, or of the branches that it joins."""
    if isinstance(end, CodingCompleted):
        return _verified(goal, end)
    failure = end.failure
    if failure.code == "no_change":
        return GoalVerified(goal=goal.id)
    may_try_again = goal.children.jobs < MAX_VERIFICATIONS and not brief.joins
    if failure.code == "verify_failed" and may_try_again:
        text = prompts.text("verify_failed", failure=failure.message)
        return GoalReworked(goal=goal.id, text=text, failed_check=failure.message)
    return coding_jobs.hand_over(goal, brief, coding_jobs.not_passing(failure.message))


def _take_branch(goal: GoalRun, reason: Failure, end: CodingCompleted | CodingFailed) -> Event:
    """The end of a hand-over."""
    if goal.is_failing:
        failed = _failed(goal, reason, coding_jobs.as_result(end))
        return (
            failed.model_copy(update={"edits": None})
            if isinstance(end, CodingCompleted)
            else failed
        )
    if isinstance(end, CodingCompleted):
        return _verified(goal, end)
    cause = shortened(" ".join(end.failure.message.split()), 600)
    lack = (
        "The changes stay on several branches."
        if goal.edits is None
        else "The edits are on no branch."
    )
    return GoalVerified(goal=goal.id, gap=Gap(text=f"{lack} {cause}"))


def _verified(goal: GoalRun, end: CodingCompleted) -> GoalVerified:
    found = coding_jobs.artifacts_of(end, "edit_file")
    return GoalVerified(goal=goal.id, artifacts=found, gap=coding_jobs.gap_in(end))


def _joined(goal: GoalRun) -> GoalCompleted:
    made = branches_among(goal.artifacts)
    return _completed(
        goal, f"All changes are on the branch {made[0]}." if made else "It made no branch."
    )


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
        results=_results(goal) if goal.brief and goal.brief.task.conversation else "",
        heard=goal.heard,
    )


def _results(goal: GoalRun) -> str:
    """A chat keeps its messages themselves."""
    if goal.brief is None or goal.brief.chat:
        return ""
    return goal.loop.recap(requests.longest_result(goal.brief) // 2)


def _failed(goal: GoalRun, failure: Failure, last: Event | None = None) -> GoalFailed:
    """`last` is the awaited child's closing event, of which nothing must be lost."""
    answering = isinstance(goal.awaited, LlmRequested) and goal.awaited.channel == "answer"
    reply = last if isinstance(last, LlmCompleted | LlmFailed) else None
    shown = reply.response.text if reply and not reply.chose_by_schema else ""
    return GoalFailed(
        goal=goal.id if goal.brief else None,
        failure=failure,
        answer=shown if answering else "",
        artifacts=merged([*goal.artifacts, *getattr(last, "artifacts", ())]),
        deeds=goal.deeds,
        gaps=goal.gaps,
        said=chat.said(goal),
        results=_results(goal),
        edits=goal.edits,
        heard=goal.heard,
    )
