"""The requests that a client's NATS user sends to `shunter.api.<client>.<operation>`."""

from pydantic import ConfigDict, Field

from .approvals import Answer, ApprovalView
from .base import Model
from .ids import Id
from .queries import ApprovalFilter
from .submission import NewMessage, Submission, Submitted
from .views import Page, TaskView

JETSTREAM_PREFIX = "shunter.js"


class TaskReference(Model):
    """Names a task."""

    model_config = ConfigDict(extra="forbid")

    id: Id


class TaskMessage(NewMessage):
    """A message for a running task."""

    id: Id


class ApprovalAnswer(Answer):
    """An answer to an approval."""

    id: str = Field(max_length=100)


class NewConsumer(Model):
    """Asks for the client's durable consumer."""

    model_config = ConfigDict(extra="forbid")

    types: tuple[str, ...] = Field(("*",), min_length=1, max_length=100)
    """Patterns, such as `task.*`."""


class ConsumerView(Model):
    """The client's durable pull consumer."""

    prefix: str = JETSTREAM_PREFIX
    """JetStream's API prefix in the client's account."""
    stream: str
    durable: str
    pending: int
    """How many events wait in it."""


OPERATIONS: dict[str, tuple[type[Model], type[Model]]] = {
    "submit": (Submission, Submitted),
    "task": (TaskReference, TaskView),
    "cancel": (TaskReference, TaskView),
    "steer": (TaskMessage, Submitted),
    "approvals": (ApprovalFilter, Page[ApprovalView]),
    "decide": (ApprovalAnswer, ApprovalView),
    "follow": (NewConsumer, ConsumerView),
    "unfollow": (Model, Model),
}
"""The request and the reply of each."""
