"""What readers get: a task's state, folded from its events, and the rows of the AI log."""

from datetime import datetime
from decimal import Decimal
from typing import Generic, Literal, Self, TypeAlias, TypeVar

from pydantic import Field

from .base import Json, Model, Priority, Usd
from .chat import Chat, Response
from .envelope import Envelope
from .llm import AttemptReport, LlmQueued, LlmStarted
from .tasks import (
    TaskAccepted,
    TaskCancelled,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
    TaskPlanned,
    TaskSubmitted,
)

TaskState: TypeAlias = Literal[
    "queued", "planning", "executing", "waiting_approval", "completed", "failed", "cancelled"
]
Item = TypeVar("Item")


class Page(Model, Generic[Item]):
    """Part of a list."""

    items: tuple[Item, ...]
    next: str | None = None
    """The cursor of the next page, if there is one."""


class TaskView(Model):
    """A task, as far as it has come."""

    id: str
    state: TaskState = "queued"
    waiting_for: str | None = None
    """Why a model call of the task has not started, if one waits."""
    answer: str | None = None
    error: str | None = None
    error_kind: str | None = None
    artifacts: tuple[Json, ...] = ()
    cost_usd: Usd | None = Decimal(0)
    """None if the cost of any attempt is unknown."""
    text: str = ""
    project: str | None = None
    conversation: str | None = None
    priority: Priority = "foreground"
    metadata: Json | None = None
    submitted_at: datetime | None = None
    closed_at: datetime | None = None
    waits: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """What the fold remembers: the reason of each waiting call, by its lane."""

    def after(self, envelope: Envelope) -> Self:
        """The view once this event has happened."""
        event, changes, waits = envelope.data, task_changes(envelope), dict(self.waits)
        if isinstance(event, AttemptReport) and self.cost_usd is not None:
            changes["cost_usd"] = None if event.cost_usd is None else self.cost_usd + event.cost_usd
        match event:
            case LlmQueued():
                waits[envelope.lane] = event.reason
            case LlmStarted() | AttemptReport():
                waits.pop(envelope.lane, None)
            case TaskClosed():
                waits.clear()
        changes |= {"waits": waits, "waiting_for": next(iter(waits.values()), None)}
        return self.model_copy(update=changes)


def task_changes(envelope: Envelope) -> Json:
    """The fields of a task's view that this event sets."""
    match event := envelope.data:
        case TaskSubmitted():
            asked = {"text", "project", "conversation", "priority", "metadata"}
            return event.model_dump(include=asked) | {"submitted_at": envelope.time}
        case TaskAccepted():
            return {"state": "planning" if event.kind == "complex_task" else "executing"}
        case TaskPlanned():
            return {"state": "executing"}
        case TaskCompleted():
            return _closing(event, envelope.time, state="completed")
        case TaskCancelled():
            return _closing(event, envelope.time, state="cancelled")
        case TaskFailed(failure=failure):
            error = {"error": failure.message, "error_kind": failure.kind}
            return _closing(event, envelope.time, state="failed") | error
    return {}


def _closing(event: TaskClosed, time: datetime, state: TaskState) -> Json:
    return {"state": state, "answer": event.answer or None, "closed_at": time}


class AiLogItem(Model):
    """One attempt at one model call."""

    id: int
    time: datetime
    client: str
    task: str
    call: str
    attempt: int
    status: Literal["pending", "success", "error"]
    action: str
    model: str
    """The model's name in the config."""
    model_id: str
    tier: str | None = None
    routing_reason: str | None = None
    model_version: str | None = None
    """The model that answered, as its server names it."""
    system_prompt: str
    user_prompt: str
    """The last user message."""
    request: Chat
    response: Response | None = None
    content: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    temperature: float
    max_output_tokens: int
    duration_ms: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    error_kind: str | None = None
    cost_usd: Usd | None = None
    cost_estimated: bool | None = None
