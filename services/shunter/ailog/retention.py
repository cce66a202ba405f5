"""Keeps the log small: what has ended and is archived leaves it, oldest first."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog
from nats.js.errors import APIError

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.queries import Unavailable
from shunter.bus.records import has_ended, in_log
from shunter.bus.streams import GB
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.stores.conversations import Conversations
from shunter_schemas import TaskDeleted, TaskSubmitted
from shunter_schemas.settings import seconds_in

from .archive import Archive
from .purging import Purger, ScopeToPurge

_BATCH = 500

logger = structlog.get_logger()


class Retention:
    def __init__(self, log: Log, config: Config, archive: Archive) -> None:
        self._log = log
        self._config = config
        self._archive = archive
        self._purger = Purger(log)
        self._conversations = Conversations(log)

    async def run(self) -> None:
        while not stopping():
            await asyncio.sleep(self._log.tuning.retention_sweep)
            with suppress(Unavailable):
                try:
                    await self.sweep()
                except APIError:
                    logger.exception("retention.failed")

    async def sweep(self) -> None:
        """One walk through the part of the log that is old enough."""
        written, cutoff = await self._purger.written(), await self._cutoff()
        seen: set[tuple[str, str]] = set()
        leaving: list[ScopeToPurge] = []
        first_kept, reached = None, 0
        async for entry in self._log.read(subjects.events()):
            client, scope, lane = LaneId.of(entry.subject)
            if entry.seq > written:
                break
            if lane != subjects.LIVE and (client, scope) not in seen:
                seen.add((client, scope))
                entries = await in_log(self._log, client, scope)
                times = await self._archive.times(client, scope)
                if times.get(entry.seq, cutoff) > cutoff:
                    break
                if await self._may_leave(entries, written, times, cutoff):
                    leaving.append(ScopeToPurge.of(entries))
                else:
                    first_kept = first_kept or entry.seq
            reached = entry.seq
            if len(leaving) >= _BATCH:
                await self._purger.purge(leaving, trim_to=first_kept or reached + 1)
                leaving, cutoff = [], await self._cutoff()
        await self._purger.purge(leaving, trim_to=first_kept or reached + 1)

    async def _cutoff(self) -> datetime:
        age = seconds_in(self._config.log_retention)
        if (
            await self._purger.stored_bytes()
            > self._config.log_max_gb * GB * self._log.tuning.crowded_share
        ):
            age = min(age, self._log.tuning.crowded_retention)
        return datetime.now(UTC) - timedelta(seconds=age)

    async def _may_leave(
        self, entries: list[Entry], written: int, times: dict[int, datetime], cutoff: datetime
    ) -> bool:
        if not entries or entries[-1].seq > written or max(times.values(), default=cutoff) > cutoff:
            return False
        if any(subjects.type_of(entry.subject) == TaskDeleted.type for entry in entries):
            return False  # That event must stay until the task's rows are gone.
        client, scope, _ = LaneId.of(entries[0].subject)
        if await self._log.retired(client, scope):
            return True
        if not has_ended(scope, entries) or await self._awaited_by_conversation(entries[0]):
            return False
        try:
            # The writer has passed these, so it gave up on them. That may have been fixed since.
            await self._archive.add([entry for entry in entries if entry.seq not in times])
        except Unavailable:
            raise
        except Exception:
            logger.exception("retention.unarchived", client=client, scope=scope)
            return False
        return True

    async def _awaited_by_conversation(self, first: Entry) -> bool:
        if subjects.type_of(first.subject) != TaskSubmitted.type:
            return False
        submitted = await self._log.envelope(first)
        id = getattr(submitted.data, "conversation", None)
        kept = await self._conversations.find(submitted.client, id) if id else None
        return kept is not None and submitted.subject in kept.head.open_tasks
