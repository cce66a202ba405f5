"""What is kept of tasks once they have ended, and of messages that could not be handled."""

from datetime import datetime

from .base import Event, Model, Route
from .lanes import DeadLetter

ERASURE = Route(lane="erasure", queue="erasure")


class TaskDeleted(Event):
    """The task's events and its rows are to be erased, this event with them."""

    type = "task.deleted"

    @property
    def route(self) -> Route:
        return ERASURE


class ArchivedEvent(Model):
    """An event as the log held it, with any large body inlined."""

    seq: int
    type: str
    event: str


class DeadLetterView(Model):
    """A message that was set aside."""

    id: int
    time: datetime
    task: str | None
    letter: DeadLetter
