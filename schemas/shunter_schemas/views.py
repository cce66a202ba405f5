"""Views for readers: a task's state, folded from its events, and the rows of the AI log."""

from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from pydantic import Field

from .approvals import ApprovalDecided, ApprovalRequested, ApprovalState, ApprovalView, Assessment
from .base import EVENTS, GENERIC, START_LANE, Json, Model, Priority, Usd
from .callers import Attribution
from .chat import Chat, Response
from .coding import CodingQueued, CodingStarted
from .envelope import Envelope
from .failures import Failure
from .lanes import Charge, Claim
from .llm import LlmQueued, LlmStarted
from .tasks import (
    TaskAccepted,
    TaskCancelled,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
    TaskPlanned,
    TaskQueued,
    TaskSubmitted,
    TaskTriaged,
)
from .turns import TurnQueued, TurnStarted

TaskState: TypeAlias = Literal[
    "queued", "planning", "executing", "waiting_approval", "completed", "failed", "cancelled"
]
Item = TypeVar("Item")

_WAITS = LlmQueued | CodingQueued | ApprovalRequested | ApprovalDecided
CHANGES_A_TASK = frozenset(
    type
    for type, kind in EVENTS.items()
    if type.startswith(("task.", "turn."))
    or issubclass(kind, _WAITS | Charge | LlmStarted | CodingStarted)
)
"""The types of the events that `TaskView.after` needs."""


class Page(Model, Generic[Item]):
    """Part of a list."""

    model_config = GENERIC

    items: tuple[Item, ...]
    next: str | None = Field(None, description="The cursor of the next page, if there is one.")


class TaskView(Model):
    """A task, as far as it has come."""

    id: str
    state: TaskState = "queued"
    waiting_for: str | None = None
    """The approval that it waits for, or why it, a model call or a job has not started."""
    approvals: tuple[str, ...] = ()
    """The ids of its pending approvals."""
    answer: str | None = None
    not_done: tuple[str, ...] = ()
    """A sentence for each thing that was not done, made by code."""
    result: Any = None
    """For a structured turn or an action: the answer as a value."""
    fallback: bool = False
    """The result is the caller's fallback, and `error` says why."""
    error: str | None = None
    error_kind: str | None = None
    artifacts: tuple[Json, ...] = ()
    """Once it has ended: each an `Artifact`."""
    cost_usd: Usd | None = Decimal(0)
    """None if the cost of any attempt is unknown."""
    text: str = ""
    project: str | None = None
    conversation: str | None = None
    fork_of: str | None = None
    priority: Priority = "foreground"
    metadata: Json | None = None
    submitted_at: datetime | None = None
    closed_at: datetime | None = None
    waits: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """What the fold remembers: the reason of each waiting call, by its lane."""
    asks: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """The same for each pending approval, by its id."""
    stage: TaskState = Field(default="queued", exclude=True, repr=False)
    """The state that it has when no approval is pending."""

    @property
    def is_unverified(self) -> bool:
        """Whether its last change has not passed the project's check."""
        verdicts = [each["title"] or "" for each in self.artifacts if each["kind"] == "diff"]
        return bool(verdicts) and not verdicts[-1].startswith("Verified")

    def after(self, envelope: Envelope) -> Self:
        """The view once this event has happened."""
        event, changes = envelope.data, task_changes(envelope)
        waits, asks = dict(self.waits), dict(self.asks)
        if isinstance(event, Charge) and self.cost_usd is not None:
            changes["cost_usd"] = None if event.cost_usd is None else self.cost_usd + event.cost_usd
        if isinstance(event, Claim | LlmQueued | TaskTriaged):
            waits.pop(START_LANE, None)
        match event:
            case LlmQueued() | CodingQueued() | TurnQueued() | TaskQueued() if (
                self.closed_at is None
            ):
                waits[envelope.lane] = event.reason
            case Claim() | Charge() | TurnStarted():
                waits.pop(envelope.lane, None)
            case ApprovalRequested() if self.closed_at is None:
                asks[event.id] = event.description
            case ApprovalDecided():
                asks.pop(event.id, None)
            case TaskClosed():
                waits, asks = {}, {}
        changes.setdefault("state", self.stage if self.asks else self.state)
        return self.model_copy(update=changes).waiting(asks, waits)

    def waiting(self, asks: dict[str, str], waits: dict[str, str]) -> Self:
        """The view of a task that has come this far, and waits for these."""
        reasons = [*(f"Approval {id}: {what}" for id, what in asks.items()), *waits.values()]
        changes = {
            "state": "waiting_approval" if asks else self.state,
            "waiting_for": next(iter(reasons), None),
            "approvals": tuple(asks),
            "waits": waits,
            "asks": asks,
            "stage": self.state,
        }
        return self.model_copy(update=changes)


def task_changes(envelope: Envelope) -> Json:
    """The fields of a task's view that this event sets."""
    match event := envelope.data:
        case TaskSubmitted():
            asked = {"text", "project", "conversation", "priority", "metadata"}
            origin = {"submitted_at": envelope.time, "fork_of": event.fork and event.fork.task}
            return event.model_dump(include=asked) | origin
        case TaskAccepted():
            return {"state": "planning" if event.kind == "complex_task" else "executing"}
        case TaskPlanned():
            return {"state": "executing"}
        case TaskCompleted(fallback=cause):
            value = {} if event.result is None else {"result": event.result}
            marks = {"fallback": True, **_error(cause)} if cause else {}
            return _closing(event, envelope.time, state="completed") | value | marks
        case TaskCancelled():
            doubt = {
                "error": " ".join(event.in_doubt),
                "error_kind": "outcome_unknown",
            }
            return _closing(event, envelope.time, state="cancelled") | (
                doubt if event.in_doubt else {}
            )
        case TaskFailed():
            return _closing(event, envelope.time, state="failed") | _error(event.failure)
    return {}


def _error(failure: Failure) -> Json:
    return {"error": failure.message, "error_kind": failure.kind}


def _closing(event: TaskClosed, time: datetime, state: TaskState) -> Json:
    artifacts = tuple(artifact.model_dump() for artifact in event.artifacts)
    ending = {"answer": event.answer or None, "artifacts": artifacts, "closed_at": time}
    return {"state": state, "not_done": event.not_done, **ending}


_DECIDED: dict[str, ApprovalState] = {
    "approve": "approved",
    "reject": "rejected",
    "edit": "edited",
    "cancel": "cancelled",
}


def approval_view(asked: Envelope, decided: Envelope | None = None) -> ApprovalView:
    """A request or a note, from its event and that of its decision."""
    shown = asked.data.model_dump(include={"id", "deadline", *Assessment.model_fields})
    shown["state"] = "pending" if isinstance(asked.data, ApprovalRequested) else "noted"
    if decided and isinstance(decision := decided.data, ApprovalDecided):
        shown |= {"state": state_after(decision), "decision": decision}
        shown |= {"decided_at": decided.time, "decided_by": decision.by}
    return ApprovalView(**shown, task=asked.subject, requested_at=asked.time)


def state_after(decision: ApprovalDecided) -> ApprovalState:
    return _DECIDED[decision.decision]


class AiLogItem(Attribution):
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
    cached_prompt_tokens: int | None = None
    """Those that came from the server's cache. None if it doesn't say."""
    new_prompt_tokens: int | None = None
    """The rest, which it had to evaluate."""
    completion_tokens: int | None = None
    total_tokens: int | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    ignored: tuple[str, ...] | None = None
    """The fields of an outside call that the model's server was not given."""
    duration_ms: int | None = None
    finish_reason: str | None = None
    error: str | None = None
    error_kind: str | None = None
    cost_usd: Usd | None = None
    cost_estimated: bool | None = None
