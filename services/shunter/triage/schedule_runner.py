"""Submits each schedule's occurrences.

Every replica does. An occurrence names its task, and the same task id never runs twice, so racing
replicas and a crash between submitting and moving on are both harmless.
"""

import asyncio
from datetime import UTC, datetime

import structlog

from shunter.base.cancellation import stopping
from shunter.base.errors import BacklogFull, Forbidden, Refused, StorageFull
from shunter.bus.buckets import KvEntry
from shunter.intake.admission import Admission
from shunter.intake.scheduled import submission_of
from shunter.stores import schedules
from shunter.stores.access.keys import Keys
from shunter.stores.schedules import Schedules
from shunter_schemas import Schedule

TICK_SECONDS = 1.0

logger = structlog.get_logger()


class ScheduleRunner:
    def __init__(self, store: Schedules, keys: Keys, admission: Admission) -> None:
        self._store = store
        self._keys = keys
        self._admission = admission
        self._revision = 0
        self._next: dict[str, datetime] = {}

    async def run(self) -> None:
        while not stopping():
            try:
                busy = await self.tick(datetime.now(UTC))
            except Exception:
                logger.exception("timetable.failed")
                busy = False
            await asyncio.sleep(0 if busy else TICK_SECONDS)

    async def tick(self, now: datetime) -> bool:
        """Submit one occurrence of each schedule that is due. Says whether any has moved on."""
        for stored in await self._store.changes(after=self._revision):
            self._revision = stored.revision
            self._next.pop(stored.key, None)
            if stored.value and (time := schedules.parsed(stored).next_at):
                self._next[stored.key] = time
        due = [key for key, time in self._next.items() if time <= now]
        return any([await self._fire(await self._store.entry(key), now) for key in due])

    async def _fire(self, stored: KvEntry, now: datetime) -> bool:
        if not stored.value or not (
            time := schedules.due(schedule := schedules.parsed(stored), now)
        ):
            return False
        client = stored.key.partition(".")[0]
        submission = submission_of(self._admission.requests.prompts, schedule, time)
        moved: dict[str, object] = {"next_at": schedules.after(schedule, time), "last_error": None}
        try:
            await self._check_key(schedule)
            moved["last_task"] = await self._admission.admit(
                client, submission, "", None, schedule.caller, schedule.id
            )
            moved["last_at"] = time
        except Refused as refusal:
            logger.warning("schedule.refused", schedule=stored.key, error=str(refusal))
            if isinstance(refusal, BacklogFull | StorageFull):
                return False
            moved["last_error"] = str(refusal)
        await self._store.replace(stored, schedule.model_copy(update=moved))
        return True

    async def _check_key(self, schedule: Schedule) -> None:
        id = schedule.caller.key if schedule.caller else None
        key = await self._keys.find(id) if id else None
        if key and not key.works:
            fix = "Delete the schedule, and make it again with another key."
            raise Forbidden(f'Its key "{key.name}" is revoked, or has expired. {fix}')
