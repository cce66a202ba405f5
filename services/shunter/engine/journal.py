"""Lanes: small state machines whose only store is their own events in the log."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Generic, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from shunter.bus import retired
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.subjects import LaneId
from shunter_schemas import Envelope, Event, TimerFired, UnknownEvent

_CACHED_LANES = 2048
_PATIENCE = 50


class State(Protocol):
    """The state of a lane. It folds the lane's own events, and nothing else."""

    @property
    def closed(self) -> bool: ...

    def after(self, event: Event) -> Self: ...


S = TypeVar("S", bound=State)


class TooNew(Exception):
    """An event from a newer release. The work is left for a replica that understands it."""


def require_known(envelope: Envelope) -> Envelope:
    if isinstance(envelope.data, UnknownEvent):
        raise TooNew(f"{envelope.type}, version {envelope.dataversion}")
    return envelope


class Lane(Generic[S]):
    """A lane as this process last saw it. That may be stale: an append finds out."""

    def __init__(self, log: Log, id: LaneId, state: S) -> None:
        self.id = id
        self.state = state
        self.last: Envelope | None = None
        self.causes: set[str | None] = set()
        self.seq = 0
        self._length = 0
        self._log = log

    async def catch_up(self) -> bool:
        """Fold what others have appended, and say whether there was any."""
        before = self.seq
        async for entry in self._log.read(self.id.filter, after=self.seq):
            envelope = require_known(await self._log.envelope(entry))
            self._advance(envelope, entry.seq, self.state.after(envelope.data))
        return self.seq != before

    async def append(self, event: Event, cause: Envelope | str | None = None) -> bool:
        """Append the event, unless the lane has moved on: then catch up, and return False."""
        # Folding first keeps an event that breaks the fold out of the log.
        state = self.state.after(event)
        envelope = new_envelope(
            event, self.id, self._length + 1, self._log.source, cause or self.last
        )
        await self._refuse_late(cause)
        for _ in range(_PATIENCE):
            try:
                seq = await self._log.append(envelope, after=self.seq)
            except Conflict:
                if await self.catch_up():
                    return False
                await self._refuse_retired()
                await asyncio.sleep(0.02)  # On a cluster the winner may still be in flight.
            else:
                await self._refuse_late(cause)  # The process may have been frozen since it asked.
                self._advance(envelope, seq, state)
                return True
        raise RuntimeError(f"{self.id.filter} no longer ends with event {self.seq}")

    async def _refuse_late(self, cause: Envelope | str | None) -> None:
        """A purged lane looks new, and a message that has outlived it must not open it again."""
        if self.seq == 0 and isinstance(cause, Envelope):
            age = (datetime.now(UTC) - cause.time).total_seconds()
            if age > self._log.tuning.retire_grace / 2 or isinstance(cause.data, TimerFired):
                await self._refuse_retired()

    async def _refuse_retired(self) -> None:
        if await self._log.retired(self.id.client, self.id.scope):
            raise retired.Retired

    def _advance(self, envelope: Envelope, seq: int, state: S) -> None:
        self.state, self.last, self.seq = state, envelope, seq
        self.causes.add(envelope.causedby)
        self._length += 1


class Journal:
    """The open lanes that this process has worked on lately, each used by one handler at a time."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._lanes = LRUCache[LaneId, Lane[Any]](_CACHED_LANES)
        # These locks only spare the process conflicts with itself. Correctness needs none.
        self._locks: WeakValueDictionary[LaneId, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def lane(
        self, id: LaneId, start: Callable[[str], S], *, likely_new: bool = False
    ) -> AsyncIterator[Lane[S]]:
        async with self._locks.setdefault(id, asyncio.Lock()):
            lane = self._lanes.pop(id, None)
            if lane is None:
                lane = Lane(self._log, id, start(id.name))
                if not likely_new:
                    await lane.catch_up()
            yield lane
            if not lane.state.closed:
                self._lanes[id] = lane
