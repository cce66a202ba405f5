"""Events in the life of a task."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from .agents import AgentOffer
from .artifacts import Artifact
from .attachments import AttachedFile, Attachment
from .base import (
    PLAN,
    TRIAGE,
    TURN,
    Complexity,
    Event,
    Intent,
    Json,
    Model,
    Priority,
    Route,
    Topic,
    Usd,
    sparse,
)
from .callers import Principal
from .conversations import ChatHistory, Setup, StructuredReply
from .failures import Failure
from .forks import Fork
from .lanes import TimerSet
from .named_actions import ActionCall
from .replies import Goal, TaskKind
from .settings import TaskSettings
from .submission import Turn, deadline_in

Handling: TypeAlias = TaskKind | Literal["chat", "action"]
"""A chat and an action go straight to the model, so no model is asked to classify them."""


class Task(Model):
    """A user's request, with the settings that it was admitted under."""

    text: str
    project: str | None = None
    conversation: str | None = None
    priority: Priority = "foreground"
    context: str | tuple[Turn, ...] | None = None
    settings: TaskSettings = TaskSettings()
    agents: tuple[AgentOffer, ...] = ()
    """The coding agents that its project had when it was admitted."""
    context_tokens: int = 32768
    """The context that its prompts should stay within."""
    action: ActionCall | None = None
    setup: Setup | None = None
    """Its conversation's, when it was admitted."""
    state: Json | None = None
    reply: StructuredReply | None = None
    free_chat: bool = False
    history: ChatHistory | None = None
    """Its conversation's, once it is the task's turn."""
    attachments: tuple[Attachment, ...] = sparse(())
    kind: TaskKind | None = sparse(None)
    model: str | None = sparse(None)
    result_schema: Json | None = sparse(None)
    branches: tuple[str, ...] = sparse(())
    also_read: tuple[str, ...] = sparse(())
    outside_tools: tuple[str, ...] = sparse(())
    """The MCP servers and HTTP tools that it had when it was admitted."""
    earlier_writes: tuple[str, ...] = sparse(())
    """If it is another try: the tools that earlier ones wrote with, and a fork's `later_writes`."""

    @property
    def named_model(self) -> str | None:
        return self.model or (self.setup.model if self.setup else None)

    @property
    def all_attachments(self) -> tuple[Attachment, ...]:
        """With those of its conversation. Of two with one name, the later stands."""
        earlier = self.history.attachments if self.history else ()
        return tuple({each.name: each for each in (*earlier, *self.attachments)}.values())

    @property
    def earlier_branches(self) -> tuple[str, ...]:
        """Those that it names, and the last that its conversation has made in its project."""
        branch = self.history and self.history.branches.get(self.project or "")
        return (*self.branches, branch) if branch else self.branches

    @property
    def structured(self) -> StructuredReply | None:
        """The structured reply that it wants. None for text."""
        usual = self.setup.reply if self.setup and not self.free_chat else None
        return self.reply.over(usual) if self.reply else usual

    @property
    def latest_state(self) -> Json | None:
        return self.history.state if self.state is None and self.history else self.state

    @property
    def is_chat(self) -> bool:
        return bool(self.setup or self.reply) or self.latest_state is not None

    @property
    def history_messages(self) -> int:
        own = self.setup.history_messages if self.setup else None
        return own or self.settings.history_messages


class GoalOutcome(Model):
    """The outcome of a goal."""

    goal: str
    title: str
    state: Literal["completed", "failed", "skipped", "cancelled"]
    detail: str
    """Its result, or why it has none."""
    artifacts: tuple[Artifact, ...] = ()
    not_done: tuple[str, ...] = ()


class TaskSubmitted(Task, Event):
    """A task was admitted. This opens its plan lane."""

    type = "task.submitted"

    metadata: Json | None = None
    fork: Fork | None = None
    caller: Principal | None = sparse(None)
    """None if it came through `shunter.submit.<client>`."""
    schedule: str | None = sparse(None)
    """The schedule that has submitted it."""
    files: tuple[AttachedFile, ...] = sparse(())
    """The data of its attachments."""
    deadline: str | None = sparse(None)
    max_cost_usd: Usd | None = sparse(None)
    untrusted: bool = sparse(False)

    @property
    def timer(self) -> TimerSet | None:
        """The one for its deadline."""
        if self.deadline is None:
            return None
        if isinstance(end := deadline_in(self.deadline), datetime):
            return TimerSet(name="deadline", seconds=0, at=end, owner=PLAN)
        return TimerSet(name="deadline", seconds=end, owner=PLAN)

    @property
    def route(self) -> Route:
        return TURN if self.conversation else TRIAGE

    @property
    def task(self) -> Task:
        return Task(**{name: getattr(self, name) for name in Task.model_fields})


class TaskRejected(Event):
    """A message on `shunter.submit.<client>` did not become a task."""

    type = "task.rejected"

    reason: str
    task_id: str | None = None
    """The message's `task_id`, if one could be read."""
    metadata: Json | None = None


class TaskQueued(Event):
    """The task waits to start, until the log has room for it to end."""

    type = "task.queued"

    queue: str
    request: int
    """The sequence of the event that triage is to hear."""

    @property
    def reason(self) -> str:
        return "The log has no room for another task to run. It starts when others have ended."

    @property
    def route(self) -> Route:
        return Route(lane=TRIAGE.lane, queue=self.queue)


class TaskTriaged(Event):
    """Triage classified the task."""

    type = "task.triaged"

    kind: Handling
    complexity: Complexity
    language: str
    topic: Topic = "other"
    wants: Intent | None = sparse(None)
    history: ChatHistory | None = None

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

    kind: Handling
    complexity: Complexity
    language: str
    """The language to answer in."""
    topic: Topic = "other"
    wants: Intent | None = sparse(None)
    history: ChatHistory | None = None


class PlanRefused(Event):
    """The model's goals do not form a valid graph."""

    type = "plan.refused"

    reply: str
    problems: tuple[str, ...]


class TaskPlanned(Event):
    """The task has its goals."""

    type = "task.planned"

    goals: tuple[Goal, ...]


class GoalAdded(Event):
    """The task gets a goal for messages that came too late for its others."""

    type = "goal.added"

    goal: Goal


class TaskSteered(Event):
    """The user has sent the running task a message."""

    type = "task.steered"

    text: str

    @property
    def route(self) -> Route:
        return PLAN  # A command appends this, as it does `task.stopping`.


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
    not_done: tuple[str, ...] = ()
    """A sentence for each thing that was not done. An answer in words ends with them."""
    goals: tuple[GoalOutcome, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    metadata: Json | None = None
    conversation: str | None = None

    @property
    def route(self) -> Route | None:
        return TURN if self.conversation else None


class TaskCompleted(TaskClosed):
    """The task has its answer."""

    type = "task.completed"

    result: Any = None
    """For a structured turn or an action: the answer as a value."""
    fallback: Failure | None = None
    """Set if the result is the caller's fallback: why there is no better one."""


class TaskFailed(TaskClosed):
    """The task could not be done."""

    type = "task.failed"

    failure: Failure


class TaskCancelled(TaskClosed):
    """The task was cancelled."""

    type = "task.cancelled"

    in_doubt: tuple[str, ...] = ()
    """A sentence for each write that was cut off, and may have taken effect."""
