"""Finds the caller of a task, whose name and limits go with all that the task does."""

from decimal import Decimal
from typing import NamedTuple

from shunter.base.lru import ReadThroughCache
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Principal, Priority, TaskSubmitted

_CACHED = 1024


class Origin(NamedTuple):
    """Whose a task is, and the limits that go with all that it starts."""

    caller: Principal | None = None
    max_cost_usd: Decimal | None = None
    untrusted: bool = False
    deadline: str | None = None
    """Only a duration, as a point in time would be past for a later task."""


class TaskFacts(NamedTuple):
    origin: Origin
    priority: Priority
    also_read: tuple[str, ...]


class TaskCallers:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._known = ReadThroughCache[TaskFacts](_CACHED)

    async def of(self, lane: LaneId) -> Principal | None:
        return (await self.origin(lane)).caller

    async def max_cost(self, lane: LaneId) -> Decimal | None:
        return (await self.origin(lane)).max_cost_usd

    async def is_untrusted(self, lane: LaneId) -> bool:
        return (await self.origin(lane)).untrusted

    async def origin(self, lane: LaneId) -> Origin:
        return (await self.facts(lane)).origin

    async def facts(self, lane: LaneId) -> TaskFacts:
        async def read() -> TaskFacts:
            entry = await self._log.first(lane.sibling(PLAN.lane).filter)
            event = entry and (await self._log.envelope(entry)).data
            task = event if isinstance(event, TaskSubmitted) else TaskSubmitted(text="")
            duration = task.deadline if task.timer and task.timer.at is None else None
            origin = Origin(task.caller, task.max_cost_usd, task.untrusted, duration)
            return TaskFacts(origin, task.priority, task.also_read)

        return await self._known.get(lane[:2], read)
