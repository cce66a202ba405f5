"""A task's lasting events, from the log or the archive alike."""

from collections.abc import Iterable

from shunter_schemas import (
    EVENTS,
    AttemptFailed,
    Claim,
    Envelope,
    Outcome,
    ReadArchive,
    Request,
    TaskClosed,
    UnknownEvent,
)

from . import subjects
from .log import Entry, Log
from .queries import ask
from .subjects import LaneId

_MOST_FROM_INDEX = 100
"""A scope with more subjects would need too many single reads."""


async def record_of(log: Log, client: str, scope: str) -> list[Entry]:
    """A scope's lasting events. Raises Unavailable if they are in the archive, and that is down."""
    entries = await _read_lasting(log, subjects.events(client, scope))
    # Asked last, as a purge may have begun during the read.
    return await in_archive(log, client, scope) if await log.retired(client, scope) else entries


async def events_of(log: Log, client: str, scope: str) -> dict[int, Envelope]:
    """The record, by sequence."""
    return {entry.seq: await log.envelope(entry) for entry in await record_of(log, client, scope)}


async def in_log(log: Log, client: str, scope: str) -> list[Entry]:
    """The scope's lasting events, in order, at a cost that doesn't grow with a backlog.

    To read them in order, NATS would pass over all the events of other tasks between them.
    """
    filter = subjects.events(client, scope)
    entries = await _from_index(log, filter)
    return entries + await _read_lasting(log, filter, after=entries[-1].seq if entries else 0)


async def _read_lasting(log: Log, filter: str, after: int = 0) -> list[Entry]:
    return [entry async for entry in log.read(filter, after) if not subjects.is_live(entry.subject)]


async def _from_index(log: Log, filter: str) -> list[Entry]:
    """All of a scope's lasting events, or none if they can't all be found in this way.

    NATS's index has the last event of each subject, and each event names the one before it.
    """
    latest = await log.last_of_each_subject(filter, _MOST_FROM_INDEX)
    unchecked = [entry for entry in latest if not subjects.is_live(entry.subject)]
    found = {entry.seq: entry for entry in unchecked}
    while unchecked:
        previous = unchecked.pop().previous
        if previous is None:
            return []
        if previous and previous not in found:
            earlier = await log.at_any_replica(previous)
            if earlier is None:
                return []
            found[previous] = earlier
            unchecked.append(earlier)
    return [found[seq] for seq in sorted(found)]


async def in_archive(log: Log, client: str, scope: str) -> list[Entry]:
    """The entries' subjects name neither a lane nor a queue."""
    entries: list[Entry] = []
    cursor: str | None = "0"
    while cursor:
        page = await ask(log.nc, ReadArchive(client=client, task=scope, cursor=cursor))
        for item in page.items:
            subject = subjects.events(client, scope, type=item.type)
            entries.append(Entry(item.seq, subject, item.event.encode(), None))
        cursor = page.next
    return entries


def has_ended(scope: str, entries: Iterable[Entry]) -> bool:
    """Whether nothing is left to do in a scope of the log. A task may close ahead of an effect."""
    closed, unanswered, running = False, 0, set()
    for entry in entries:
        kind = EVENTS.get(subjects.type_of(entry.subject), UnknownEvent)
        closed |= issubclass(kind, TaskClosed)
        unanswered += issubclass(kind, Request) - issubclass(kind, Outcome)
        if issubclass(kind, Claim):
            running.add(LaneId.of(entry.subject))
        elif issubclass(kind, Outcome | AttemptFailed):
            running.discard(LaneId.of(entry.subject))
    return not running and (unanswered <= 0 if scope.startswith("_") else closed)
