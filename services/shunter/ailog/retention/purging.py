"""Takes scopes out of the log, for retention and for a delete."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

import structlog
from nats.js.errors import APIError, NotFoundError

from shunter.bus import retired, streams, subjects
from shunter.bus.backup_hold import wait_for_backup
from shunter.bus.bodies import REFERENCE, Bodies
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Entry, Log
from shunter.bus.overwriting import overwrite_message
from shunter.bus.subjects import LaneId
from shunter_schemas import TaskDeleted

from ..archive.writer import QUEUE

logger = structlog.get_logger()


class ScopeToPurge(NamedTuple):
    """A scope's place in the log, and its large bodies."""

    client: str
    scope: str
    first: int
    last: int
    bodies: list[str]
    lanes: frozenset[str]

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        client, scope, _ = LaneId.of(entries[0].subject)
        bodies = [name for e in entries if (name := (e.headers or {}).get(REFERENCE))]
        lanes = frozenset(LaneId.of(entry.subject).name for entry in entries)
        return cls(client, scope, entries[0].seq, entries[-1].seq, bodies, lanes)


class Purger:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._retired = retired.RetiredScopes(log.js)
        self._bodies = Bodies(log.nc, streams.BODIES)

    async def written(self, queue: str = QUEUE.name) -> int:
        """The sequence up to which the queue's consumer is done."""
        end = await self._log.end()
        try:
            info = await retry_on_outage(partial(self._log.js.consumer_info, subjects.LOG, queue))
        except NotFoundError:
            if queue == QUEUE.name:
                raise
            return end  # A listener has just been removed.
        if not (info.num_pending or info.num_ack_pending):
            return end
        return info.ack_floor.stream_seq if info.ack_floor else 0

    async def purge_client(self, client: str) -> None:
        entries = self._log.read(subjects.events(client))
        for scope in {LaneId.of(entry.subject).scope async for entry in entries}:
            await self._retired.add(client, scope)
        await asyncio.sleep(self._log.tuning.retire_grace)
        for name in await self._bodies.names_in(client):
            await self._bodies.delete(name)
        await self._purge(await self._log.end() + 1, subjects.events(client))
        await self.delete_resent(client)

    async def overwrite(self, client: str, scope: str) -> None:
        """Delete a scope message by message, which also clears its bytes in NATS's files."""
        await wait_for_backup(self._log.js)
        await self._retired.add(client, scope)
        await asyncio.sleep(self._log.tuning.retire_grace)
        # By folder, as a writer that died before its append left a body to which no event refers.
        for name in await self._bodies.names_in(f"{client}/{scope}"):
            await self._bodies.overwrite(name)
        entries = self._log.read(subjects.events(client, scope))
        found = [(subjects.type_of(e.subject) == TaskDeleted.type, e.seq) async for e in entries]
        for _, seq in sorted(found):  # Until the event that asks for it goes, a crash resumes this.
            await overwrite_message(self._log.js, subjects.LOG, seq)

    async def delete_resent(self, client: str, scope: str = "*") -> None:
        """A purge by one of a follower's filters would move it past its other filters' events."""
        async for entry in self._log.read(subjects.resent(client, scope)):
            with suppress(APIError):  # It has been trimmed meanwhile.
                await retry_on_outage(partial(self._log.js.delete_msg, subjects.LOG, entry.seq))

    async def purge(self, scopes: Sequence[ScopeToPurge], lanes: Sequence[str] = ()) -> None:
        """Where these scopes lead the log, or lead all `lanes` of these names, that is trimmed."""
        if not scopes:
            return
        await wait_for_backup(self._log.js)
        await asyncio.gather(*(self._retired.add(each.client, each.scope) for each in scopes))
        filters = [subjects.events(lane=lane) for lane in lanes] or [subjects.events()]
        trim_to = min([await self._first_to_stay(filter, scopes) for filter in filters])
        await asyncio.sleep(self._log.tuning.retire_grace)
        for name in (name for each in scopes for name in each.bodies):
            await self._bodies.delete(name)
        trim_to = trim_to if lanes else await self._between_resent_scopes(trim_to)
        # A purge by subject scans the whole stream, so one for each scope is the last resort.
        if any(each.first < trim_to for each in scopes):
            for filter in filters:
                await self._purge(trim_to, filter if lanes else None)
        for each in scopes:
            if each.last >= trim_to or (lanes and not each.lanes.issubset(lanes)):
                await self._purge(each.last + 1, subjects.events(each.client, each.scope))
        logger.info("log.purged", scopes=len(scopes))

    async def _first_to_stay(self, filter: str, leaving: Sequence[ScopeToPurge]) -> int:
        names, end = {each[:2] for each in leaving}, max(each.last for each in leaving) + 1
        async for entry in self._log.read(filter):
            lane = LaneId.of(entry.subject)
            if entry.seq >= end or (lane[:2] not in names and lane.name != subjects.LIVE):
                return min(entry.seq, end)
        return end

    async def _between_resent_scopes(self, seq: int) -> int:
        """A scope's copies are trimmed together, or a follower would get its end first."""
        if (last := await self._log.last(subjects.resent())) and last.seq >= seq:
            async for entry in self._log.read(subjects.resent(), seq - 1):
                first = await self._log.first(subjects.resent(*entry.subject.split(".")[2:4]))
                return min(seq, first.seq) if first else seq
        return seq

    async def _purge(self, before: int, filter: str | None) -> None:
        await retry_on_outage(lambda: self._log.js.purge_stream(subjects.LOG, before, filter))
