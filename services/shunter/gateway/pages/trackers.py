"""Keeps the stories of the tasks that people look at, so that a look reads only what is new."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from cachetools import LRUCache
from fastapi import HTTPException
from nats.aio.msg import Msg

from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.milestones import CLOSING
from shunter.bus.queries import Unavailable, ask, request_timeout
from shunter.bus.records import in_archive
from shunter.bus.retired import Retired
from shunter.view.tracker import TaskTracker
from shunter.view.work import Wait
from shunter_schemas import Envelope, ReadArchive

from ..status.missing_workers import MissingWorkers
from ..tasks import no_such_task

LONG = 1000
"""The number of events from which a task's first view would keep a person waiting."""
_MOST = 200
_QUIET = timedelta(seconds=2)


class Card(NamedTuple):
    tracker: TaskTracker
    waits: list[Wait]


@dataclass
class _Followed:
    tracker: TaskTracker
    archived: bool = False
    trail: MissingWorkers = field(default_factory=MissingWorkers)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    heard_at: datetime = field(default_factory=partial(datetime.now, UTC))


class TrackerCache:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._kept = LRUCache[tuple[str, str], _Followed](_MOST)

    async def of(self, client: str, id: str) -> TaskTracker:
        """The task as the log has it now. Raises a 404 if there is none."""
        kept = self._kept.setdefault((client, id), _Followed(TaskTracker(id)))
        async with request_timeout(), kept.lock:
            with suppress(Retired):
                async for entry in self._log.read(subjects.events(client, id), kept.tracker.seq):
                    await self._add(kept, entry)
            # Asked last, as a purge may have begun during the read.
            if await self._log.retired(client, id):
                await self._from_archive(kept, client, id)
        if kept.tracker.whole.began is None:
            self._kept.pop((client, id), None)
            raise await no_such_task(self._log, client, id)
        return kept.tracker

    async def read_ahead(self) -> None:
        """Start to fold each long task as it ends, so that nobody has to wait for that."""
        for type in CLOSING:
            await self._log.nc.subscribe(subjects.events(type=type), cb=self._fold_if_long)

    async def _fold_if_long(self, closing: Msg) -> None:
        client, id, _ = subjects.LaneId.of(closing.subject)
        if await self._log.count(subjects.events(client, id)) >= LONG:
            with suppress(HTTPException, Unavailable):
                await self.of(client, id)

    async def card(self, client: str, id: str) -> Card:
        """A task's card. Its waits include a missing worker, which no event can tell of."""
        tracker = await self.of(client, id)
        kept = self._kept.get((client, id))
        if kept and tracker.open and datetime.now(UTC) - kept.heard_at > _QUIET:
            async with request_timeout(), kept.lock:
                if reason := await kept.trail.missing_worker(self._log):
                    return Card(tracker, [Wait("a worker", reason), *tracker.waits])
        return Card(tracker, tracker.waits)

    async def event(self, client: str, id: str, seq: int) -> Envelope:
        """The caller has the sequence from the task's story."""
        async with request_timeout():
            with suppress(LookupError, Retired):
                return await self._log.envelope(await self._log.at(seq))
        after = ReadArchive(client=client, task=id, cursor=str(seq - 1), limit=1)
        for archived in (await ask(self._log.nc, after)).items:
            return Envelope.model_validate_json(archived.event)
        raise await no_such_task(self._log, client, id)

    async def _add(self, kept: _Followed, entry: Entry) -> None:
        envelope = await self._log.envelope(entry)
        kept.tracker.add(entry.seq, envelope)
        kept.trail.add(entry)
        kept.heard_at = envelope.time

    async def _from_archive(self, kept: _Followed, client: str, id: str) -> None:
        """Read an archived task. It no longer changes, but it may have been erased."""
        first = ReadArchive(client=client, task=id, limit=1)
        if kept.archived and (await ask(self._log.nc, first)).items:
            return
        entries, tracker = await in_archive(self._log, client, id), TaskTracker(id)
        for entry in entries:
            tracker.add(entry.seq, await self._log.envelope(entry))
        kept.tracker, kept.archived = tracker, True
