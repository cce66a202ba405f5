"""A system that a command has started runs that command's task, and leaves older ones waiting."""

import asyncio
from datetime import datetime

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.stores.conversations import Conversations
from shunter_schemas import PLAN, Failure, TaskStopping

_LOOK_AGAIN = 3


class OnlyNewTasks(Handler):
    """Hands back the messages of tasks from before `since`, unless somebody now waits for one."""

    def __init__(self, log: Log, handler: Handler, since: datetime) -> None:
        self._log = log
        self._handler = handler
        self._since = since
        self._wanted: set[LaneId] = set()

    async def handle(self, delivery: Delivery) -> None:
        if (plan := LaneId.of(delivery.subject).sibling(PLAN.lane)) not in self._wanted:
            if not await self._is_wanted(plan):
                raise RetryLater(_LOOK_AGAIN)
            self._wanted.add(plan)
        await self._handler.handle(delivery)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        await self._handler.give_up(delivery, failure)

    def must_finish(self, task: asyncio.Task[None]) -> bool:
        return self._handler.must_finish(task)

    async def available(self) -> bool:
        return await self._handler.available()

    async def _is_wanted(self, plan: LaneId) -> bool:
        """It is new, or is being cancelled, or holds up a conversation that has gone on."""
        first = await self._log.first(subjects.events(plan.client, plan.scope))
        if first is None or (submitted := await self._log.envelope(first)).time >= self._since:
            return True
        if await self._log.first(plan.subject(TaskStopping.type, "*")):
            return True
        id = getattr(submitted.data, "conversation", None)
        record = await Conversations(self._log).find(plan.client, id) if id else None
        return record is not None and record.head.updated_at >= self._since
