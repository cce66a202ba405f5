"""Keeps the calls of one model, which may hang or be down, from taking every slot of a queue."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack

from shunter.base.cancellation import stopping
from shunter.base.digests import digest
from shunter.bus import subjects
from shunter.bus.consumers import consumers_of
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.engine.consumer import Consumer, Queue
from shunter.engine.handler import Handler

_OWN = "--"


def own_queue(shared: str, model: str) -> str:
    """A model's name may hold anything, and a queue's may not."""
    return f"{shared}{_OWN}{digest(model)[:12]}"


def is_within(queue: str, shared: str) -> bool:
    return queue == shared or queue.startswith(shared + _OWN)


class Share:
    """A model may take another slot only while it has fewer than remain free."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._taken: Counter[str] = Counter()

    def take(self, model: str, held: AsyncExitStack) -> bool:
        if self._taken[model] >= self._slots - self._taken.total() - 1:
            return False
        self._taken[model] += 1
        held.callback(self._taken.subtract, [model])
        return True


class Overflow:
    """Consumes a shared queue, and for each model that has passed its share, a queue of its own."""

    def __init__(
        self,
        log: Log,
        config: Config,
        shared: str,
        slots: int,
        handler: Callable[[str, "Overflow"], Handler],
    ) -> None:
        self.shared = shared
        self.share = Share(slots)
        self._log = log
        self._config = config
        self._slots = slots
        self._handler = handler
        self._known: set[str] = set()
        self._new: asyncio.Queue[Consumer] = asyncio.Queue()

    async def open(self, queue: str) -> None:
        """Before a call is sent there, so that another replica finds it if this one dies."""
        if queue not in self._known:
            handler = self._handler(queue, self)
            consumer = Consumer(
                self._log, self._config, Queue.of_events(queue), handler, self._slots
            )
            await consumer.declare()
            if queue not in self._known:
                self._known.add(queue)
                self._new.put_nowait(consumer)

    async def run(self) -> None:
        await self.open(self.shared)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._adopt())
            while not stopping():
                tasks.create_task((await self._new.get()).run())

    async def _adopt(self) -> None:
        while not stopping():
            for consumer in await consumers_of(self._log.js, subjects.LOG):
                if is_within(consumer.name, self.shared):
                    await self.open(consumer.name)
            await asyncio.sleep(self._config.takeover_seconds)
