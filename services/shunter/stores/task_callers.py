"""Finds the caller of a task, whose name and limits go with all that the task does."""

from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Principal, TaskSubmitted

_CACHED = 1024


class TaskCallers:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._known: dict[LaneId, Principal | None] = {}

    async def of(self, lane: LaneId) -> Principal | None:
        if (plan := lane.sibling(PLAN.lane)) not in self._known:
            entry = await self._log.first(plan.filter)
            event = entry and (await self._log.envelope(entry)).data
            if len(self._known) >= _CACHED:
                del self._known[next(iter(self._known))]
            self._known[plan] = event.caller if isinstance(event, TaskSubmitted) else None
        return self._known[plan]
