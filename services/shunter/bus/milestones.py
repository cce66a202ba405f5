"""A task's first and closing events, which say whether it is open."""

from dataclasses import dataclass

from shunter_schemas import EVENTS, PLAN, TaskClosed

from . import subjects
from .log import Entry, Log

CLOSING = frozenset(type for type, kind in EVENTS.items() if issubclass(kind, TaskClosed))


@dataclass(frozen=True)
class Milestones:
    submitted: Entry | None
    """The task's first event, or None if the log has no such task."""
    closing: Entry | None

    @property
    def open(self) -> bool:
        return self.submitted is not None and self.closing is None


async def milestones(log: Log, client: str, task: str) -> Milestones:
    entries = [e async for e in log.read(subjects.events(client, task, PLAN.lane, "task.*"))]
    if not entries:
        return Milestones(None, None)
    closed = subjects.type_of(entries[-1].subject) in CLOSING
    return Milestones(entries[0], entries[-1] if closed else None)
