"""Finds out whether a task waits for a worker that has no replica."""

import asyncio
from collections.abc import Set
from functools import partial

from nats.js.errors import NotFoundError

from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Entry, Log
from shunter.bus.queues import queue_of, worker_of
from shunter.hosting.replicas import has_replica
from shunter_schemas import Request, Requeued, TaskView


class MissingWorkers:
    """Tracks the queues of a task's events by their subjects, to find one that nobody serves."""

    def __init__(self) -> None:
        self._sent: dict[str, list[int]] = {}
        """The sequences of its messages, by their queue."""
        self._latest: dict[str, int] = {}
        self._latest_sent: dict[str, int] = {}
        """The sequence of each lane's last event, and of its last one that went to a queue."""

    def add(self, entry: Entry) -> None:
        lane, queue = subjects.LaneId.of(entry.subject).name, queue_of(entry.subject)
        self._latest[lane] = entry.seq
        if queue != subjects.NOBODY:
            self._sent.setdefault(queue, []).append(entry.seq)
            self._latest_sent[lane] = entry.seq

    async def explain(self, log: Log, view: TaskView, alive: Set[str] = frozenset()) -> TaskView:
        """The view, with a missing worker as what it waits for. A pending approval goes first.

        `alive` has the workers that need not be asked after.
        """
        if view.closed_at or view.approvals:
            return view
        reason = await self.missing_worker(log, alive)
        return view.model_copy(update={"waiting_for": reason}) if reason else view

    async def missing_worker(self, log: Log, alive: Set[str] = frozenset()) -> str | None:
        workers = [*{worker for queue in self._sent if (worker := worker_of(queue))} - alive]
        found = await asyncio.gather(*(has_replica(log.js, worker) for worker in workers))
        missing = {worker for worker, there in zip(workers, found, strict=True) if not there}
        for queue in self._sent:
            if (worker := worker_of(queue)) in missing and await self._stuck_in(log, queue):
                fix = f"Start one with `shunter worker {worker}`."
                return f"The {worker} worker has no replica running. {fix}"
        return None

    async def _stuck_in(self, log: Log, queue: str) -> bool:
        try:
            consumer = await retry_on_outage(partial(log.js.consumer_info, subjects.LOG, queue))
        except NotFoundError:
            return True
        if consumer.num_waiting:  # Somebody is fetching: a replica that is late, or an older one.
            return False
        assert consumer.ack_floor
        # Past the floor, which another task's message may hold back, only the lanes can tell.
        for seq in reversed(self._sent[queue]):
            if seq > consumer.ack_floor.stream_seq and not await self._acted_on(log, seq):
                return True
        return False

    async def _acted_on(self, log: Log, seq: int) -> bool:
        """A decision records its input. An effect is done only when it passes something on."""
        message = await log.envelope(await log.at(seq))
        effect = isinstance(message.data, Request | Requeued)
        return (self._latest_sent if effect else self._latest).get(message.to or "", 0) > seq
