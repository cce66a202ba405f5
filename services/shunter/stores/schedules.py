"""The store of schedules, and the times at which they are due."""

import re
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import tzlocal
from cronsim import CronSim, CronSimError
from nats.js import JetStreamContext

from shunter.base.digests import id_from_key
from shunter.base.errors import Invalid, StateConflict, TooLarge, suggest
from shunter.bus import streams
from shunter.bus.buckets import Bucket, KvEntry
from shunter.bus.subjects import LaneId
from shunter_schemas import NewSchedule, Schedule

from .task_callers import Origin

_GRACE = timedelta(minutes=1)
_LARGEST = 256_000
_NOBODY = Origin()


def id_for_call(call: LaneId) -> str:
    """The id of the schedule that a tool call makes, so that a second attempt finds the first's."""
    return id_from_key(call.filter)


def local_timezone() -> str:
    """The IANA name of this machine's zone. One that has none counts as UTC."""
    return tzlocal.get_localzone_name() or "UTC"


def with_date(at: str, timezone: str, now: datetime) -> str:
    """A bare time of day becomes the next such time. Anything else is left for `first` to judge."""
    with suppress(ValueError, ZoneInfoNotFoundError):
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", at):
            local = now.astimezone(ZoneInfo(timezone)).replace(tzinfo=None)
            today = datetime.fromisoformat(f"{local.date()}T{at.zfill(at.count(':') * 3 + 2)}")
            return (today + timedelta(days=today <= local)).isoformat()
    return at


def after(schedule: NewSchedule, time: datetime) -> datetime | None:
    """The first occurrence of a cron schedule after this time."""
    if schedule.cron is None:
        return None
    times = CronSim(schedule.cron, time.astimezone(ZoneInfo(schedule.timezone)))
    # In the hour that comes twice, a local time may lie before `time`.
    return next((utc for local in times if (utc := local.astimezone(UTC)) > time), None)


def due(schedule: Schedule, now: datetime) -> datetime | None:
    """The occurrence that is to run now, if there is one."""
    if (time := schedule.next_at) is None or time > now:
        return None
    if schedule.cron and schedule.missed == "latest":
        # From near the end, as months of a frequent schedule would take minutes to walk through.
        earlier = CronSim(schedule.cron, now.astimezone(ZoneInfo(schedule.timezone)), reverse=True)
        start = [local.astimezone(UTC) for local in islice(earlier, 2)][-1:]
        time = max([time, *(each for each in start if each <= now)])
        while (later := after(schedule, time)) and later <= now:
            time = later
    return time


def first(new: NewSchedule, now: datetime) -> datetime:
    """Its first occurrence. Raises Refused if it has none."""
    if new.timezone not in (zones := available_timezones()):
        close = suggest(new.timezone, zones)
        fix = close if close.startswith("Did") else "Use an IANA name, such as Europe/Prague."
        raise Invalid(f'timezone: there is no zone "{new.timezone}". {fix}')
    if new.at:
        time = new.at if new.at.tzinfo else new.at.replace(tzinfo=ZoneInfo(new.timezone))
        if time < now - _GRACE:
            raise Invalid(f"at: {time.isoformat()} is past. It is {now:%Y-%m-%dT%H:%MZ} now.")
        if time.year >= MAXYEAR:
            raise Invalid("at: that is too far ahead.")
        return time.astimezone(UTC)
    try:
        upcoming = after(new, now)
    except CronSimError as error:
        raise Invalid(f'cron: {error} in "{new.cron}". Write it as "0 9 * * mon".') from None
    if upcoming is None:
        raise Invalid(f'cron: "{new.cron}" never occurs.')
    return upcoming


class Schedules:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.SCHEDULES)

    async def add(
        self, client: str, new: NewSchedule, id: str, origin: Origin = _NOBODY
    ) -> Schedule:
        """Repeating this gives the schedule that the first time stored."""
        while not (stored := await self._bucket.get(f"{client}.{id}")).value:
            schedule = Schedule(
                **dict(new) | {"id": id}, **origin._asdict(), next_at=first(new, datetime.now(UTC))
            )
            if len(document := schedule.model_dump_json().encode()) > _LARGEST:
                raise TooLarge("The schedule is larger than the limit of 256 KB.")
            await self._bucket.replace(stored, document)
        asked = set(NewSchedule.model_fields) - {"id"}
        if (schedule := parsed(stored)).model_dump(include=asked) != new.model_dump(include=asked):
            raise StateConflict(f'Schedule "{id}" exists, and differs. Delete it, or use a new id.')
        return schedule

    async def of(self, client: str) -> list[Schedule]:
        latest = {stored.key: stored for stored in await self._bucket.changes(f"{client}.*")}
        return [parsed(stored) for _, stored in sorted(latest.items()) if stored.value]

    async def delete(self, client: str, id: str) -> bool:
        """False if there is no such schedule."""
        existed = False
        while (stored := await self._bucket.get(f"{client}.{id}")).value:
            existed = True
            await self._bucket.replace(stored, b"")
        return existed

    async def get(self, client: str, id: str) -> Schedule | None:
        stored = await self._bucket.get(f"{client}.{id}")
        return parsed(stored) if stored.value else None

    async def note_run(self, client: str, id: str, task: str, time: datetime) -> None:
        ran = {"last_task": task, "last_at": time, "last_error": None}
        while (stored := await self._bucket.get(f"{client}.{id}")).value:
            noted = parsed(stored).model_copy(update=ran)
            if await self._bucket.replace(stored, noted.model_dump_json().encode()):
                return

    async def changes(self, after: int) -> list[KvEntry]:
        """All clients' schedules that were written after this revision, as `CLIENT.ID`."""
        return await self._bucket.changes(">", after)

    async def entry(self, key: str) -> KvEntry:
        return await self._bucket.get(key)

    async def replace(self, old: KvEntry, schedule: Schedule) -> None:
        """Store the schedule's progress, unless it has changed since it was read."""
        await self._bucket.replace(old, schedule.model_dump_json().encode())


def parsed(stored: KvEntry) -> Schedule:
    return Schedule.model_validate_json(stored.value)
