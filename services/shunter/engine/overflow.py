"""Keeps one party from taking every slot of a queue.

A party is a client together with whatever can hang for it: a model, or a server of tools.
"""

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

from .consumer import Consumer, Queue
from .handler import Handler

_OWN = "--"


def own_queue(shared: str, party: str) -> str:
    """A party's name may hold anything, and a queue's may not."""
    return f"{shared}{_OWN}{digest(party)[:12]}"


def is_within(queue: str, shared: str) -> bool:
    return queue == shared or queue.startswith(shared + _OWN)


class Share:
    """A party may take another slot only while it has fewer than remain free."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._taken: Counter[str] = Counter()

    def take(self, party: str, held: AsyncExitStack) -> bool:
        if self._taken[party] >= self._slots - self._taken.total() - 1:
            return False
        self._taken[party] += 1
        held.callback(self._taken.subtract, [party])
        return True


class Overflow:
    """Consumes a shared queue, and for each party that has passed its share, a queue of its own."""

    def __init__(
        self,
        log: Log,
        config: Config,
        shared: str,
        slots: int,
        handler: Callable[[str, "Overflow"], Handler],
    ) -> None:
        self.shared = shared
        self._share = Share(slots)
        self._log = log
        self._config = config
        self._slots = slots
        self._handler = handler
        self._known: set[str] = set()
        self._new: asyncio.Queue[Consumer] = asyncio.Queue()

    async def elsewhere(self, queue: str, party: str, held: AsyncExitStack) -> str | None:
        """The party's own queue, unless its message may be worked on in this one."""
        own = own_queue(self.shared, party)
        if queue == own or (queue == self.shared and self._share.take(party, held)):
            return None
        await self.open(own)
        return own

    async def open(self, queue: str) -> None:
        """Start to consume a queue.

        Call this before sending to it, so that other replicas find it.
        """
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
