"""What happens between a model's result and the end of its goal: reminders, checks and reviews."""

from shunter.prompting.prompts import Prompts, bullets
from shunter.tool_calls.gaps import CUT_OFF
from shunter_schemas import (
    Brief,
    Event,
    Gap,
    GoalCompleted,
    GoalDrafted,
    GoalReviewed,
    GoalReworked,
)

from ..state import GoalRun
from ..tools.builtin.goal_tools import ASK_USER, NOTIFY_USER
from . import coding_jobs, requests
from .endings import completed
from .modes import PlannedMode

MAX_REMINDERS = 3
MAX_REVIEWS = 3
_NO_EDIT = Gap(text="No file was changed.", fails=False)  # The code may have been wanted as text.


def needs_a_look(goal: GoalRun, brief: Brief) -> bool:
    """Whether the model's result is only a draft."""
    unheard = goal.heard < len(goal.messages)
    unsettled = goal.toolset.validator or goal.edits or unheard or requests.needs_review(brief)
    return bool(unsettled) or _owes_an_edit(goal, brief) or _may_be_unfixed(goal, brief)


def next_event(prompts: Prompts, goal: GoalRun, brief: Brief, draft: GoalDrafted) -> Event:
    if goal.edits and goal.failed_check:
        return coding_jobs.hand_over(goal, brief, coding_jobs.not_passing(goal.failed_check))
    if goal.edits:
        return coding_jobs.verification(goal, brief)
    owes_an_edit = _owes_an_edit(goal, brief)
    if owes_an_edit and goal.loop.drafts <= MAX_REMINDERS:
        # Only a model that ignores the first reminder loses its native tools, and the cache.
        must_call = goal.loop.drafts > 1
        return GoalReworked(goal=goal.id, text=prompts.text("no_edit"), must_call=must_call)
    if _may_be_unfixed(goal, brief):
        return coding_jobs.verification(goal, brief)
    if not (isinstance(mode := goal.mode, PlannedMode) and requests.needs_review(brief)):
        gaps = [CUT_OFF] if draft.cut else []
        if owes_an_edit and not any(gap.red_check_of == "" for gap in goal.gaps):
            gaps.append(_NO_EDIT)
        return completed(goal, draft.result, gaps)
    if mode.review is None or mode.review.round < goal.loop.drafts:
        return requests.review(prompts, goal, brief, draft.result)
    if (points := _findings(mode.review)) and mode.review.round < MAX_REVIEWS:
        return GoalReworked(goal=goal.id, text=prompts.text("rework", findings=bullets(points)))
    return draft_stands(goal, mode)


def _is_to_change_code(goal: GoalRun, brief: Brief) -> bool:
    # A small model also gives any question about code the topic code_change.
    return brief.topic == "code_change" and not brief.only_asks and bool(goal.spec_of("edit_file"))


def _owes_an_edit(goal: GoalRun, brief: Brief) -> bool:
    """A small model often describes a fix, and calls that done."""
    return _is_to_change_code(goal, brief) and not (goal.records or goal.edits)


def _may_be_unfixed(goal: GoalRun, brief: Brief) -> bool:
    """Whether the goal has only talked, so that the check must say if there was anything to fix."""
    records = (*brief.earlier_records, *goal.records)
    only_talked = all(record.tool in (ASK_USER.name, NOTIFY_USER.name) for record in records)
    unchecked = goal.toolset.may_verify and goal.children.jobs == 0
    return _is_to_change_code(goal, brief) and only_talked and unchecked


def _findings(review: GoalReviewed) -> list[str]:
    if review.failure or (review.complete and not review.violations):
        return []
    return [*review.missing, *review.violations] or ["The result is incomplete."]


def draft_stands(goal: GoalRun, mode: PlannedMode) -> GoalCompleted:
    """The draft, with what its last review still found."""
    assert mode.draft, "only a draft is reviewed"
    assert mode.review, "a draft stands only after a review"
    gaps = [Gap(text=f"The review still found: {point}") for point in _findings(mode.review)]
    if failure := mode.review.failure:
        gaps.append(Gap(text=f"A result was not reviewed. {failure.message}", fails=False))
    if mode.draft.cut:
        gaps = [*gaps, CUT_OFF]
    return completed(goal, mode.draft.result, gaps)
