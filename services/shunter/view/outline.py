"""A story's outline as lines of text, for a terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from .outcomes import outcome
from .text import one_line
from .tracker import Goal, TaskTracker
from .work import Ask, Call, Job, State, Work

_MARKS: dict[State, str] = {"waiting": "○", "running": "●", "completed": "✓", "failed": "✕"}
_MOST_WORKS = 15
_WIDTH = 120


class Line(NamedTuple):
    depth: int
    state: State
    text: str

    @property
    def mark(self) -> str:
        return _MARKS.get(self.state, "-")


def outline(tracker: TaskTracker) -> Iterator[Line]:
    yield from (Line(0, "completed", one_line(sent, _WIDTH)) for sent in tracker.cloud.values())
    for part in tracker.outline:
        if isinstance(part, Goal):
            yield from _goal(part)
        elif _shown(part):
            yield _work(part, 0)


def _goal(goal: Goal) -> Iterator[Line]:
    yield Line(0, goal.state, one_line(goal.title, _WIDTH))
    if goal.state == "running" and goal.steps and goal.step:
        step = min(goal.step, len(goal.steps))
        text = f"Step {step} of {len(goal.steps)}: {goal.steps[step - 1]}"
        yield Line(1, goal.state, one_line(text, _WIDTH))
    for work in [work for work in goal.works if _shown(work)][-_MOST_WORKS:]:
        yield _work(work, 1)
    if goal.failure or goal.state == "skipped":
        why = goal.failure.message if goal.failure else goal.remark
        yield Line(1, goal.state, one_line(why, _WIDTH))


def _shown(work: Work) -> bool:
    return not isinstance(work, Call) or work.open or work.failure is not None


def _work(work: Work, depth: int) -> Line:
    match work:
        case Call():
            text = f"{work.model or 'A model'}: {work.title}"
        case Job():
            text = f"{work.agent or 'A coding agent'}: {work.title}"
        case Ask():
            text = f"{outcome(work.approval).capitalize()}: {work.title}"
        case _:
            text = work.title
    text = f"Reused: {text}" if work.reused else text
    return Line(depth, work.state, one_line(text, _WIDTH))
