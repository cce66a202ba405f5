"""Events in the life of a task."""

from typing import Literal

from .agents import AgentOffer
from .artifacts import Artifact
from .base import PLAN, TRIAGE, Complexity, Event, Json, Model, Priority, Route, Topic
from .failures import Failure
from .replies import Goal, TaskKind
from .settings import TaskSettings
from .submission import Turn


class Task(Model):
    """What was asked."""

    text: str
    project: str | None = None
    conversation: str | None = None
    priority: Priority = "foreground"
    context: str | tuple[Turn, ...] | None = None
    settings: TaskSettings = TaskSettings()
    agents: tuple[AgentOffer, ...] = ()
    """The coding agents that its project had when it was admitted."""


class GoalOutcome(Model):
    """How a goal ended."""

    goal: str
    title: str
    state: Literal["completed", "failed", "skipped", "cancelled"]
    detail: str
    """Its result, or why it has none."""
    artifacts: tuple[Artifact, ...] = ()


class TaskSubmitted(Task, Event):
    """A task was admitted. This opens its plan lane."""

    type = "task.submitted"

    metadata: Json | None = None

    @property
    def route(self) -> Route:
        return TRIAGE


class TaskRejected(Event):
    """A message on `shunter.submit.<client>` did not become a task."""

    type = "task.rejected"

    reason: str
    task_id: str | None = None
    """The message's `task_id`, if one could be read."""
    metadata: Json | None = None


class TaskTriaged(Event):
    """Triage classified the task."""

    type = "task.triaged"

    kind: TaskKind
    complexity: Complexity
    language: str
    topic: Topic = "other"

    @property
    def route(self) -> Route:
        return PLAN


class TriageFailed(Event):
    """Triage ended without a classification."""

    type = "triage.failed"

    failure: Failure

    @property
    def route(self) -> Route:
        return PLAN


class TaskAccepted(Event):
    """The planner took the task over from triage."""

    type = "task.accepted"

    kind: TaskKind
    complexity: Complexity
    language: str
    """The language to answer in."""
    topic: Topic = "other"


class PlanRefused(Event):
    """The model's goals do not form a valid graph."""

    type = "plan.refused"

    reply: str
    problems: tuple[str, ...]


class TaskPlanned(Event):
    """The task has its goals."""

    type = "task.planned"

    goals: tuple[Goal, ...]


class TaskStopping(Event):
    """The task will close without an answer, once what is in flight has stopped."""

    type = "task.stopping"

    failure: Failure

    @property
    def route(self) -> Route:
        # A cancel command appends this with no message in hand that a crash would bring back.
        return PLAN


class TaskClosed(Event):
    """A task has exactly one closing event."""

    answer: str = ""
    """The whole answer; for a task that did not complete, as much as was written."""
    goals: tuple[GoalOutcome, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    metadata: Json | None = None


class TaskCompleted(TaskClosed):
    """The task has its answer."""

    type = "task.completed"


class TaskFailed(TaskClosed):
    """The task could not be done."""

    type = "task.failed"

    failure: Failure


class TaskCancelled(TaskClosed):
    """The task was cancelled."""

    type = "task.cancelled"

    in_doubt: tuple[str, ...] = ()
    """A sentence for each write that was cut off, and may have taken effect."""
