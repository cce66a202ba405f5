"""Counts what a GPU's queue does, for the report of its days."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from shunter.base.cancellation import stopping
from shunter.stores.gpu_days import GpuDays
from shunter_schemas import CallerWaits, GpuTotals

from .residents import Call
from .scheduler import Plan
from .state import Gpu, Hold

_LAST_WRITE_SECONDS = 1


class Tally:
    """The counts since the last write."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._totals: dict[str, float] = defaultdict(float)
        self._busy: dict[str, float] = defaultdict(float)
        self._waits: dict[tuple[str, str | None], list[float]] = defaultdict(list)
        self._working: set[str] = set()
        self._counted_until = time.monotonic()
        self._contested: set[Hold] = set()
        """The holds for which another call has waited."""
        self._writing = asyncio.Lock()

    def count_busy_time(self, now: float) -> None:
        """Those that work at the same time share it, so that the sum is the card's busy time."""
        for name in self._working:
            self._busy[name] += (now - self._counted_until) / len(self._working)
        self._working, self._counted_until = {call.resident.name for call in self._gpu.running}, now

    def waited(self, call: Call, seconds: float) -> None:
        self._waits[call.client, call.account].append(seconds)

    def moved(self, seconds: float, *, is_load: bool) -> None:
        self._totals["loads"] += is_load
        self._totals["swap_seconds"] += seconds

    def preempted(self, lost_seconds: float) -> None:
        self._totals["preemptions"] += 1
        self._totals["preempted_seconds"] += lost_seconds

    def note_contested_holds(self, plan: Plan, now: float) -> None:
        self._contested &= set(self._gpu.holds)
        for blocked in plan.blocked:
            if blocked.cause == "held":
                for resident in blocked.by or (blocked.line.resident,):
                    self._contested.update(self._gpu.holds_on(resident, now))

    def came_back(self, call: Call, holds: list[Hold]) -> None:
        """A hold saves something only if another call wanted the place, and this one uses it."""
        resident = call.resident
        for hold in self._contested.intersection(holds):
            if hold.call.resident is resident and resident.is_cached(call):
                self._totals["holds"] += 1
                self._totals["held_tokens"] += 0 if resident.saves_prompts else hold.call.tokens
                self._totals["held_seconds"] += resident.reread_seconds(hold.call)

    def restored(self, call: Call, tokens: int) -> None:
        """The server has found so many tokens of the call's prompt in a slot that was restored."""
        resident = call.resident
        rate = resident.cold_rate.mean - resident.save_rate.mean - resident.restore_rate.mean
        self._totals["restores"] += 1
        self._totals["restored_tokens"] += tokens
        self._totals["restored_seconds"] += tokens * max(rate, 0)

    async def keep_writing(self, days: GpuDays, gpu: str) -> None:
        try:
            while not stopping():
                await asyncio.sleep(self._gpu.tuning.tally_write)
                await self.write(days, gpu)
        finally:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WRITE_SECONDS):
                    await self.write(days, gpu)

    async def write(self, days: GpuDays, gpu: str) -> None:
        async with self._writing:
            await days.add(gpu, datetime.now(UTC).date(), *self.take())

    def take(self) -> tuple[GpuTotals, list[CallerWaits]]:
        """The counts, which then begin anew."""
        self.count_busy_time(time.monotonic())
        totals = GpuTotals.model_validate(self._totals | {"busy_seconds": self._busy})
        waits = [
            CallerWaits(
                client=client,
                caller=caller,
                calls=len(seconds),
                seconds=sum(seconds),
                longest_seconds=max(seconds),
            )
            for (client, caller), seconds in self._waits.items()
        ]
        for counts in (self._totals, self._busy, self._waits):
            counts.clear()
        return totals, waits
