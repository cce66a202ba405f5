"""Writes events to the tables in batches. A message is acknowledged once its batch is committed."""

import asyncio
from collections.abc import Sequence

from cachetools import LRUCache

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import CLOSING
from shunter.bus.queries import Unavailable
from shunter.bus.records import in_log
from shunter.engine.consumer import Queue
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter.stores.database import Database
from shunter_schemas import (
    EVENTS,
    Change,
    Charge,
    DeadLetter,
    Envelope,
    Failure,
    LlmCompleted,
    LlmFailed,
    LlmStarted,
    TaskRejected,
)

from .archive import writes_to_archive
from .rows import Write, writes_for
from .storing import locked_transaction, store

_REPORTS = sorted(type for type, kind in EVENTS.items() if issubclass(kind, Charge))
_CHANGES = sorted(type for type, kind in EVENTS.items() if issubclass(kind, Change))
_TYPES = ("task.*", "approval.*", DeadLetter.type, LlmStarted.type, *_REPORTS, *_CHANGES)
QUEUE = Queue("ailog", subjects.LOG, tuple(subjects.events(type=type) for type in _TYPES))
"""The events that make rows. The others are read when their scope is archived."""

_ENDINGS = (*CLOSING, TaskRejected.type, DeadLetter.type, *_CHANGES)
_CALL_ENDINGS = (LlmCompleted.type, LlmFailed.type)
_LINGER = 0.1
_PACKED_AT_ONCE = 8
_QUICK_STARTS_KEPT = 256


class Writer(Handler):
    def __init__(self, log: Log, database: Database) -> None:
        self._log = log
        self._database = database
        self._waiting: list[tuple[list[Write], asyncio.Future[None]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._quick_starts = LRUCache[str, tuple[Delivery, Envelope]](_QUICK_STARTS_KEPT)
        self._packing = asyncio.Semaphore(_PACKED_AT_ONCE)

    async def available(self) -> bool:
        return await self._database.available()

    async def handle(self, delivery: Delivery) -> None:
        # No row holds a prompt, so the event need not be whole.
        envelope = require_known(Envelope.model_validate_json(await self._log.stored(delivery)))
        if _is_start_of_quick_call(envelope):  # Its outcome follows at once, and brings the row.
            self._quick_starts[envelope.id] = delivery, envelope
            return
        client, scope, type = envelope.client, envelope.subject, envelope.type
        writes, archiving = [*writes_for(delivery.seq, envelope)], list[Write]()
        if start := self._quick_starts.pop(envelope.causedby or "", None):
            writes += writes_for(start[0].seq, start[1])
            archiving = await writes_to_archive(self._log, [start[0], delivery])
        elif type in _ENDINGS or (type in _CALL_ENDINGS and scope.startswith("_")):
            async with self._packing:
                entries = await in_log(self._log, client, scope)
                archiving = await writes_to_archive(self._log, entries)
            if entries and subjects.type_of(entries[0].subject) == LlmStarted.type:
                writes += writes_for(entries[0].seq, await self._log.envelope(entries[0]))
        # They are queued apart, so that a scope which PostgreSQL refuses still has its rows.
        await asyncio.gather(*(self._queue(some) for some in (writes, archiving) if some))

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Nobody waits for a row."""

    def _queue(self, writes: list[Write]) -> asyncio.Future[None]:
        """Add the writes to the next batch. The future is done when that has been committed."""
        done = asyncio.get_running_loop().create_future()
        self._waiting.append((writes, done))
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        return done

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(_LINGER)
            batch, self._waiting = self._waiting, []
            await self._commit(batch)

    async def _commit(self, batch: Sequence[tuple[list[Write], asyncio.Future[None]]]) -> None:
        error: Exception | None = None
        try:
            async with locked_transaction(self._database) as connection:
                await store(connection, [write for writes, _ in batch for write in writes])
        except Unavailable:
            error = RetryLater(1)
        except Exception as fault:
            if len(batch) > 1:  # Find the event at fault, and write the rest.
                await self._commit(batch[: len(batch) // 2])
                await self._commit(batch[len(batch) // 2 :])
                return
            error = fault
        for _, done in batch:
            if done.done():
                continue
            if error:
                done.set_exception(error)
            else:
                done.set_result(None)


def _is_start_of_quick_call(envelope: Envelope) -> bool:
    """An outside call that ended at once has no request in the log, and only two events."""
    is_outside = envelope.subject.startswith(subjects.CALL_PREFIX)
    return is_outside and envelope.type == LlmStarted.type and envelope.causedby is None
