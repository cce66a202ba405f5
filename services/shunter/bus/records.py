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


async def record_of(log: Log, client: str, scope: str) -> list[Entry]:
    """Raises Unavailable if it is in the archive, and that is down."""
    entries = await in_log(log, client, scope)
    # Asked last, as a purge may have begun during the read.
    return await in_archive(log, client, scope) if await log.retired(client, scope) else entries


async def events_of(log: Log, client: str, scope: str) -> dict[int, Envelope]:
    """The record, by sequence."""
    return {entry.seq: await log.envelope(entry) for entry in await record_of(log, client, scope)}


async def in_log(log: Log, client: str, scope: str) -> list[Entry]:
    entries = log.read(subjects.events(client, scope))
    return [entry async for entry in entries if LaneId.of(entry.subject).name != subjects.LIVE]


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
