"""Takes scopes out of the log, for retention and for a delete."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import structlog

from shunter.bus import retired, streams, subjects
from shunter.bus.bodies import REFERENCE, Bodies
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Entry, Log
from shunter.bus.subjects import LaneId

from .writer import QUEUE

logger = structlog.get_logger()


class ScopeToPurge(NamedTuple):
    """A scope's place in the log, and its large bodies."""

    client: str
    scope: str
    first: int
    last: int
    bodies: list[str]

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        client, scope, _ = LaneId.of(entries[0].subject)
        bodies = [name for e in entries if (name := (e.headers or {}).get(REFERENCE))]
        return cls(client, scope, entries[0].seq, entries[-1].seq, bodies)


class Purger:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._retired = retired.RetiredScopes(log.js)
        self._bodies = Bodies(log.nc, streams.BODIES)

    async def written(self) -> int:
        """The sequence up to which the archive's writer is done."""
        info = await retry_on_outage(partial(self._log.js.consumer_info, subjects.LOG, QUEUE.name))
        return info.ack_floor.stream_seq if info.ack_floor else 0

    async def stored_bytes(self) -> int:
        names = (subjects.LOG, f"OBJ_{streams.BODIES}")
        infos = [await retry_on_outage(partial(self._log.js.stream_info, name)) for name in names]
        return sum(info.state.bytes for info in infos)

    async def purge(self, scopes: Sequence[ScopeToPurge], trim_to: int = 0) -> None:
        """All that the log holds before the sequence `trim_to` must be of these scopes."""
        if not scopes:
            return
        for each in scopes:
            await self._retired.add(each.client, each.scope)
        await asyncio.sleep(self._log.tuning.retire_grace)
        for name in (name for each in scopes for name in each.bodies):
            await self._bodies.delete(name)
        # A purge by subject scans the whole stream. A trim costs next to nothing.
        if scopes[0].first < trim_to:
            await self._purge(trim_to, None)
        for each in scopes:
            if each.last >= trim_to:
                await self._purge(each.last + 1, subjects.events(each.client, each.scope))
        logger.info("log.purged", scopes=len(scopes))

    async def _purge(self, before: int, filter: str | None) -> None:
        await retry_on_outage(lambda: self._log.js.purge_stream(subjects.LOG, before, filter))
