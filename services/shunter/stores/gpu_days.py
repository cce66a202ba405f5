"""What each GPU has done on each day. Its queue's leader adds to it, and the gateway reads it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial

from nats.js import JetStreamContext
from pydantic import TypeAdapter

from shunter.bus import streams
from shunter.bus.buckets import Bucket
from shunter_schemas import CallerWaits, GpuDay, GpuReport, GpuTotals

_MOST_NAMES = 100
_THE_REST = "(others)"
_WAITS = TypeAdapter(list[CallerWaits])


class GpuDays:
    """A client's waits have keys of their own, so that they can be erased with the client."""

    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.GPU_DAYS)

    async def add(self, gpu: str, day: date, totals: GpuTotals, waits: list[CallerWaits]) -> None:
        def with_totals(stored: bytes) -> bytes:
            before = GpuTotals.model_validate_json(stored or "{}")
            return _sum_of_totals([before, totals]).model_dump_json().encode()

        def with_waits(client: str, stored: bytes) -> bytes:
            own = (each for each in waits if each.client == client)
            return _WAITS.dump_json(_sum_of_waits([*_WAITS.validate_json(stored or "[]"), *own]))

        if totals != GpuTotals():
            await self._change(f"totals.{gpu}.{day}", with_totals)
        for client in {each.client for each in waits}:
            await self._change(f"waits.{client}.{gpu}.{day}", partial(with_waits, client))

    async def report(self, gpu: str, first: date, last: date, client: str | None) -> GpuReport:
        """With a `client`, the waits are that one's alone."""
        totals = await self._by_day(f"totals.{gpu}.*", first, last)
        days = [GpuDay(day=day, **dict(GpuTotals.model_validate_json(v))) for day, v in totals]
        waits = await self._by_day(f"waits.{client or '*'}.{gpu}.*", first, last)
        return GpuReport(
            gpu=gpu,
            first_day=first,
            last_day=last,
            totals=_sum_of_totals(days),
            days=tuple(days),
            waits=tuple(_sum_of_waits(each for _, v in waits for each in _WAITS.validate_json(v))),
        )

    async def erase(self, client: str) -> None:
        await self._bucket.purge(f"waits.{client}.>", None)

    async def _by_day(self, pattern: str, first: date, last: date) -> list[tuple[date, bytes]]:
        # A key that is written during the listing comes twice.
        latest = {key: value for key, _, value in await self._bucket.changes(pattern)}
        found = ((date.fromisoformat(key.rpartition(".")[2]), v) for key, v in latest.items())
        return sorted((day, value) for day, value in found if first <= day <= last)

    async def _change(self, key: str, changed: Callable[[bytes], bytes]) -> None:
        entry = await self._bucket.get(key)
        while not await self._bucket.replace(entry, value := changed(entry.value)):
            entry = await self._bucket.get(key)
            if entry.value == value:  # The write was stored, and only its answer was lost.
                return


def _sum_of_totals(parts: Iterable[GpuTotals]) -> GpuTotals:
    sums: dict[str, float] = defaultdict(float)
    busy: Counter[str] = Counter()
    for part in parts:
        busy.update(part.busy_seconds)
        for name in set(GpuTotals.model_fields) - {"busy_seconds"}:
            sums[name] += getattr(part, name)
    busiest = Counter(dict(busy.most_common(_MOST_NAMES)))
    if rest := busy.total() - busiest.total() if len(busy) > _MOST_NAMES else 0:
        busiest[_THE_REST] += rest
    return GpuTotals.model_validate(sums | {"busy_seconds": busiest})


def _sum_of_waits(parts: Iterable[CallerWaits]) -> list[CallerWaits]:
    """The callers who have waited longest in all come first."""
    by_caller: dict[tuple[str, str | None], list[CallerWaits]] = defaultdict(list)
    for part in parts:
        by_caller[part.client, part.caller].append(part)
    sums = (
        CallerWaits(
            client=client,
            caller=caller,
            calls=sum(part.calls for part in own),
            seconds=sum(part.seconds for part in own),
            longest_seconds=max(part.longest_seconds for part in own),
        )
        for (client, caller), own in by_caller.items()
    )
    return sorted(sums, key=lambda each: -each.seconds)
