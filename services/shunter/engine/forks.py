"""Tells a handler whether a task is a fork, and gives it the recording."""

from shunter.base.lru import ReadThroughCache
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.bus.records import events_of
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Fork, TaskSubmitted

from .handler import RetryLater
from .recording import Recording

PREFIX = "fork-"
"""Every fork's id starts like this, so that no other task costs a look at its first event."""

_CACHED = 16


class Forks:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._forks = ReadThroughCache[Fork | None](_CACHED)
        self._recordings = ReadThroughCache[Recording](_CACHED)

    async def of(self, lane: LaneId) -> Fork | None:
        if not lane.scope.startswith(PREFIX):
            return None
        plan = lane.sibling(PLAN.lane)

        async def read() -> Fork | None:
            entry = await self._log.first(plan.filter)
            event = entry and (await self._log.envelope(entry)).data
            return event.fork if isinstance(event, TaskSubmitted) else None

        return await self._forks.get(plan, read)

    async def recording(self, lane: LaneId, fork: Fork) -> Recording:
        async def read() -> Recording:
            try:
                events = await events_of(self._log, lane.client, fork.task)
            except Unavailable:
                raise RetryLater(1) from None
            if not events:  # To go on without it could repeat a write.
                raise LookupError(f'task "{fork.task}", of which this is a fork, has been deleted')
            return Recording(fork, events)

        return await self._recordings.get(lane.sibling(PLAN.lane), read)
