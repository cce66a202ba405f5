"""Archived events, deleted tasks and dead letters."""

from datetime import datetime
from typing import Literal

from .base import Event, Model, Route, sparse
from .lanes import DeadLetter

ERASURE = Route(lane="erasure", queue="erasure")


class TaskDeleted(Event):
    """The task's events and its rows are to be erased, this event with them."""

    type = "task.deleted"

    conversation: str | None = None
    """Its turn there is to be erased too."""
    remembered: bool = False
    """It has stored a memory."""
    project: str | None = sparse(None)
    """Its mirror may hold the task's edits."""

    @property
    def route(self) -> Route:
        return ERASURE


class Copy(Model):
    """Something that may still hold a deleted task's text."""

    kind: Literal["fork", "original", "later_turn", "branch", "schedule"]
    name: str
    """The id of a task or a schedule, or a branch's name."""


class Deletion(Model):
    """The task will be erased."""

    copies: tuple[Copy, ...] = ()
    """What remains, to be deleted one by one. Backups and traces are beyond Shunter's reach."""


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
