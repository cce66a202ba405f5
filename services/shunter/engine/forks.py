"""Tells a handler whether a task is a fork, and gives it the recording."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.bus.records import events_of
from shunter.bus.subjects import LaneId
from shunter.rules.recording import Recording
from shunter_schemas import PLAN, Fork, TaskSubmitted

from .handler import RetryLater

PREFIX = "fork-"
"""Every fork's id starts like this, so that no other task costs a look at its first event."""

_CACHED = 16

T = TypeVar("T")


class Forks:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._forks: OrderedDict[LaneId, Fork | None] = OrderedDict()
        self._recordings: OrderedDict[LaneId, Recording] = OrderedDict()

    async def of(self, lane: LaneId) -> Fork | None:
        if not lane.scope.startswith(PREFIX):
            return None
        plan = lane.sibling(PLAN.lane)

        async def read() -> Fork | None:
            entry = await self._log.first(plan.filter)
            event = entry and (await self._log.envelope(entry)).data
            return event.fork if isinstance(event, TaskSubmitted) else None

        return await _cached(self._forks, plan, read)

    async def recording(self, lane: LaneId, fork: Fork) -> Recording:
        async def read() -> Recording:
            try:
                events = await events_of(self._log, lane.client, fork.task)
            except Unavailable:
                raise RetryLater(1) from None
            if not events:  # To go on without it could repeat a write.
                raise LookupError(f'task "{fork.task}", of which this is a fork, has been deleted')
            return Recording(fork, events)

        return await _cached(self._recordings, lane.sibling(PLAN.lane), read)


async def _cached(
    cache: OrderedDict[LaneId, T], key: LaneId, read: Callable[[], Awaitable[T]]
) -> T:
    cache[key] = value = cache.pop(key) if key in cache else await read()
    if len(cache) > _CACHED:
        cache.popitem(last=False)
    return value
