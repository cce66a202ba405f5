"""The closing events of a goal, each with all that it leaves behind."""

from collections.abc import Iterable

from shunter_schemas import (
    Event,
    Failure,
    Gap,
    GoalCompleted,
    GoalFailed,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
)
from shunter_schemas.artifacts import merged

from ..state import GoalRun
from . import chat, requests


def completed(goal: GoalRun, result: str, gaps: Iterable[Gap] = ()) -> GoalCompleted:
    return GoalCompleted(
        goal=goal.id,
        result=result,
        artifacts=goal.artifacts,
        records=goal.records,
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


def failed(goal: GoalRun, failure: Failure, last: Event | None = None) -> GoalFailed:
    """`last` is the awaited child's closing event, of which nothing must be lost."""
    answering = isinstance(goal.awaited, LlmRequested) and goal.awaited.channel == "answer"
    reply = last if isinstance(last, LlmCompleted | LlmFailed) else None
    shown = reply.response.text if reply and not reply.chose_by_schema else ""
    return GoalFailed(
        goal=goal.id if goal.brief else None,
        failure=failure,
        answer=shown if answering else "",
        artifacts=merged([*goal.artifacts, *getattr(last, "artifacts", ())]),
        records=goal.records,
        gaps=goal.gaps,
        said=chat.said(goal),
        results=_results(goal),
        edits=goal.edits,
        heard=goal.heard,
    )
