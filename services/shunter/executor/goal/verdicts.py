"""What a goal makes of a job that has checked its own edits, or put them on a branch."""

from shunter.base.text import shortened
from shunter.prompting.prompts import Prompts
from shunter_schemas import (
    Brief,
    CodingCompleted,
    CodingFailed,
    Event,
    Failure,
    Gap,
    GoalCompleted,
    GoalReworked,
    GoalVerified,
)
from shunter_schemas.coding import some_of

from ..state import GoalRun
from . import coding_jobs, tool_calls
from .endings import completed, failed

MAX_VERIFICATIONS = 3


def after_check(
    prompts: Prompts, goal: GoalRun, brief: Brief, end: CodingCompleted | CodingFailed
) -> Event:
    """The check was of its edits, of the branches that it joins, or of the unchanged project."""
    may_try_again = goal.children.jobs < MAX_VERIFICATIONS and not brief.joins
    if isinstance(end, CodingCompleted):
        if not (end.progress and goal.draft and may_try_again):
            return _verified(goal, end)
        feedback = prompts.text("still_failing", progress=end.progress)
        return _verified(goal, end).model_copy(update={"feedback": feedback})
    failure = end.failure
    if failure.code == "no_change" or not (goal.edits or brief.joins):
        return GoalVerified(goal=goal.id, gap=_still_red(end))
    if goal.loop.pending:
        return tool_calls.unpushed(goal, failure)
    if brief.joins and failure.code == "repository":
        return _without_a_branch(goal, failure)
    if failure.code == "verify_failed" and may_try_again:
        text = prompts.text("verify_failed", failure=failure.message)
        return GoalReworked(goal=goal.id, text=text, failed_check=failure.message)
    return coding_jobs.hand_over(goal, brief, coding_jobs.not_passing(failure.message))


def after_hand_over(goal: GoalRun, reason: Failure, end: CodingCompleted | CodingFailed) -> Event:
    if goal.is_failing:
        ending = failed(goal, reason, coding_jobs.as_result(end))
        is_kept = isinstance(end, CodingCompleted)
        return ending.model_copy(update={"edits": None}) if is_kept else ending
    if isinstance(end, CodingCompleted):
        return _verified(goal, end)
    return _without_a_branch(goal, end.failure)


def joined(goal: GoalRun) -> GoalCompleted:
    made = [each.name for each in goal.artifacts if each.kind == "branch"]
    result = f"All changes are on the branch {made[0]}." if made else "It made no branch."
    return completed(goal, result)


def _verified(goal: GoalRun, end: CodingCompleted) -> GoalVerified:
    found = coding_jobs.artifacts_of(end, "edit_file")
    return GoalVerified(goal=goal.id, artifacts=found, gap=coding_jobs.gap_in(end))


def _still_red(end: CodingFailed) -> Gap | None:
    """A check that can't run at all says nothing about the project."""
    if end.failure.code != "no_change" or end.baseline is None or end.baseline.passed:
        return None
    check = end.baseline
    failing = f"These tests do: {some_of(check.tests.failed, 5)}." if check.tests else check.output
    cause = f"Nothing was changed, and `{check.command}` still fails.\n{failing}"
    return Gap(text=coding_jobs.not_passing(cause).message, red_check_of="")


def _without_a_branch(goal: GoalRun, failure: Failure) -> GoalVerified:
    cause = shortened(" ".join(failure.message.split()), 600)
    lack = "The edits are on no branch." if goal.edits else "The changes stay on several branches."
    return GoalVerified(goal=goal.id, gap=Gap(text=f"{lack} {cause}"))
