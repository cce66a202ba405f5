"""Keeps the log small, and the archive as long as the config says. The oldest goes first."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import structlog
from nats.js.errors import APIError

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.backup_hold import wait_for_backup
from shunter.bus.consumers import consumers_of
from shunter.bus.log import Conflict, Entry, Log, new_envelope
from shunter.bus.overwriting import compact_if_asked
from shunter.bus.queries import Unavailable
from shunter.bus.records import has_ended, in_log
from shunter.bus.room import TIGHT
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.engine.effects import INTERRUPTED
from shunter.stores.conversations import Conversations
from shunter_schemas import LlmFailed, LlmStarted, Route, TaskDeleted, TaskSubmitted
from shunter_schemas.settings import seconds_in

from ..archive.archive import Archive, Logged
from ..archive.writer import QUEUE
from ..tracing import ENDINGS
from .followers import Followers
from .purging import Purger, ScopeToPurge

_BATCH = 500
_CENTURY = 100 * 365 * 86400

logger = structlog.get_logger()


class Retention:
    def __init__(self, log: Log, config: Config, archive: Archive, followers: Followers) -> None:
        self._log = log
        self._config = config
        self._archive = archive
        self._followers = followers
        self._purger = Purger(log)
        self._conversations = Conversations(log)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as jobs:
            jobs.create_task(self._followers.keep_resending())
            # Awaited here, it could swallow the cancellation that must stop the other job too.
            jobs.create_task(self._keep_sweeping())

    async def _keep_sweeping(self) -> None:
        while not stopping():
            await self._rest()
            with suppress(Unavailable):
                try:
                    await self.sweep()
                except APIError:
                    logger.exception("retention.failed")

    async def sweep(self) -> None:
        await self._archive_the_oldest()
        for outside in (True, False):
            await self._purge(outside=outside)
            if (age := self._archive_seconds(outside=outside)) < math.inf:
                while await self._archive.expire(_ago(age), _BATCH, outside=outside) == _BATCH:
                    pass
        await self._close_half_records()
        if age_of_text := self._config.archive_retention.call_text:
            cutoff = _ago(seconds_in(age_of_text))
            while await self._archive.drop_text_of_calls(cutoff, _BATCH) == _BATCH:
                pass
        await wait_for_backup(self._log.js)
        room = self._log.room
        await compact_if_asked(self._log.js, spare_bytes=room.limit * TIGHT - await room.used())

    async def _rest(self) -> None:
        """Tasks may be waiting for room, so a log that is tight ends it."""
        seconds = self._log.tuning.retention_sweep
        until = time.monotonic() + seconds
        while not stopping():
            await asyncio.sleep(min(seconds, 1))
            if time.monotonic() >= until or await self._log.room.share() >= TIGHT:
                return

    async def _purge(self, *, outside: bool) -> None:
        last, cutoff = None, _ago(await self._log_seconds(outside=outside))
        while due := await self._archive.logged(cutoff, last, _BATCH, outside=outside):
            leaving, gone = [], []
            by_all, by_follower = await self._written(), await self._followed()
            expiry = _ago(min(self._text_seconds(outside=outside), _CENTURY))
            for each in due:
                written = by_all
                if each.time > expiry:  # No follower keeps text for longer than the config does.
                    written = min(by_all, by_follower.get(each.client, by_all))
                entries = await in_log(self._log, each.client, each.scope)
                if not entries or await self._may_leave(each, entries, written):
                    gone.append((each.client, each.scope))
                    if entries:  # A whole batch's payloads would take too much memory.
                        leaving.append([replace(entry, payload=b"") for entry in entries])
            await self._followers.note_missed(leaving)
            lanes = subjects.CALL_LANES if outside else ()
            await self._purger.purge([*map(ScopeToPurge.of, leaving)], lanes)
            await self._archive.note_purged(gone)
            last = due[-1]

    async def _written(self) -> int:
        """Webhooks are always waited for, and traces while there is room."""
        queues = [QUEUE.name, *await self._consumers(subjects.WEBHOOK_PREFIX)]
        if self._config.otlp_endpoint and not await self._is_crowded():
            queues.append(ENDINGS.name)
        return min([await self._purger.written(queue) for queue in queues])

    async def _followed(self) -> dict[str, int]:
        """How far each client's follower has come. None is waited for once the log is tight."""
        if await self._log.room.share() >= TIGHT:
            return {}
        names = await self._consumers(prefix := subjects.follower(""))
        return {name.removeprefix(prefix): await self._purger.written(name) for name in names}

    async def _consumers(self, prefix: str) -> list[str]:
        consumers = await consumers_of(self._log.js, subjects.LOG)
        return [each.name for each in consumers if each.name.startswith(prefix)]

    async def _is_crowded(self) -> bool:
        return await self._log.room.share() > self._log.tuning.crowded_share

    async def _log_seconds(self, *, outside: bool) -> float:
        if await self._log.room.share() >= TIGHT:
            return 0
        age = min(seconds_in(self._config.log_retention), self._text_seconds(outside=outside))
        is_brief = outside or await self._is_crowded()
        return min(age, self._log.tuning.brief_retention) if is_brief else age

    def _archive_seconds(self, *, outside: bool) -> float:
        kept = self._config.archive_retention
        return seconds_in(age) if (age := kept.calls if outside else kept.tasks) else math.inf

    def _text_seconds(self, *, outside: bool) -> float:
        age = self._config.archive_retention.call_text if outside else None
        return min(self._archive_seconds(outside=outside), seconds_in(age) if age else math.inf)

    async def _may_leave(self, logged: Logged, entries: list[Entry], written: int) -> bool:
        if entries[-1].seq > written or _is_being_erased(entries):
            return False
        if await self._log.retired(logged.client, logged.scope):
            return True
        if entries[-1].seq > logged.last_seq:  # It leaves once it has been quiet for long enough.
            await self._add(entries)
            return False
        ended = has_ended(logged.scope, entries)
        return ended and not await self._awaited_by_conversation(entries[0])

    async def _close_half_records(self) -> None:
        """A worker that died between a quick call's two events has left a start with no outcome."""
        caller_lane, call_lane = subjects.CALL_LANES
        cutoff = _ago(2 * self._log.tuning.brief_retention)
        async for entry in self._log.read(subjects.events(lane=call_lane, type=LlmStarted.type)):
            started = await self._log.envelope(entry)
            if started.time > cutoff:
                return
            last = await self._log.last(LaneId.of(entry.subject).filter)
            if started.causedby is None and last and last.seq == entry.seq:
                report = started.data.model_dump(include={"attempt", "model", "tier"})
                reply_to = Route(lane=caller_lane, queue=subjects.NOBODY)
                lost = LlmFailed(
                    **report, cost_usd=Decimal(0), reply_to=reply_to, failure=INTERRUPTED
                )
                ending = new_envelope(lost, LaneId.of(entry.subject), 2, self._log.source, started)
                with suppress(Conflict):
                    await self._log.append(ending, after=entry.seq)

    async def _archive_the_oldest(self) -> None:
        """The writer may have given up on a scope, or PostgreSQL may be another one by now."""
        if (first := await self._log.first(subjects.events())) is None:
            return
        client, scope, _ = LaneId.of(first.subject)
        if not (await self._archive.has((client, scope)) or await self._log.retired(client, scope)):
            entries = await in_log(self._log, client, scope)
            if entries and has_ended(scope, entries) and not _is_being_erased(entries):
                await self._add(entries)

    async def _add(self, entries: list[Entry]) -> None:
        try:
            await self._archive.add(entries)
        except Unavailable:
            raise
        except Exception:
            logger.exception("retention.unarchived", subject=entries[0].subject)

    async def _awaited_by_conversation(self, first: Entry) -> bool:
        if subjects.type_of(first.subject) != TaskSubmitted.type:
            return False
        submitted = await self._log.envelope(first)
        id = getattr(submitted.data, "conversation", None)
        kept = await self._conversations.find(submitted.client, id) if id else None
        return kept is not None and submitted.subject in kept.head.open_tasks


def _is_being_erased(entries: list[Entry]) -> bool:
    """That event must stay until the task's rows are gone."""
    return any(subjects.type_of(entry.subject) == TaskDeleted.type for entry in entries)


def _ago(seconds: float) -> datetime:
    return datetime.now(UTC) - timedelta(seconds=seconds)
