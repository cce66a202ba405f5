"""Finds the caller of a task, whose name and limits go with all that the task does."""

from decimal import Decimal
from typing import NamedTuple

from shunter.base.lru import LruCache
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Principal, TaskSubmitted

_CACHED = 1024


class _Origin(NamedTuple):
    caller: Principal | None
    max_cost: Decimal | None
    untrusted: bool


class TaskCallers:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._known = LruCache[_Origin](_CACHED)

    async def of(self, lane: LaneId) -> Principal | None:
        return (await self._read(lane)).caller

    async def max_cost(self, lane: LaneId) -> Decimal | None:
        return (await self._read(lane)).max_cost

    async def is_untrusted(self, lane: LaneId) -> bool:
        return (await self._read(lane)).untrusted

    async def _read(self, lane: LaneId) -> _Origin:
        async def read() -> _Origin:
            entry = await self._log.first(lane.sibling(PLAN.lane).filter)
            event = entry and (await self._log.envelope(entry)).data
            task = event if isinstance(event, TaskSubmitted) else TaskSubmitted(text="")
            return _Origin(task.caller, task.max_cost_usd, task.untrusted)

        return await self._known.get(lane[:2], read)
