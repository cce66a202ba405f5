"""The workers as the bus sees them: their replicas, and the backlog of each queue."""

import asyncio
from datetime import datetime
from functools import partial

from nats.js import api
from nats.js.errors import NotFoundError

from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.consumers import consumers_of
from shunter.bus.log import Log
from shunter.bus.queues import QUEUES, worker_of
from shunter.hosting.replicas import replicas_of
from shunter_schemas import QueueView, WorkerView


class WorkerStatus:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._empty_until: dict[str, int] = {}
        """The sequence up to which the log holds nothing for each queue that has no consumer."""

    async def take(self) -> tuple[WorkerView, ...]:
        streams = (subjects.LOG, subjects.INBOX, subjects.TIMERS)
        consumers = [
            each for stream in streams for each in await consumers_of(self._log.js, stream)
        ]
        return tuple(await asyncio.gather(*(self._worker(name, consumers) for name in QUEUES)))

    async def _worker(self, name: str, consumers: list[api.ConsumerInfo]) -> WorkerView:
        queues = [await _queue(self._log, c) for c in consumers if worker_of(c.name) == name]
        if not queues:
            # It has never run, so it has no consumers yet. Its work waits in the log all the same.
            queues = [found for queue in QUEUES[name] if (found := await self._undeclared(queue))]
        return WorkerView(
            name=name,
            replicas=tuple(await replicas_of(self._log.js, name)),
            backlog=sum(queue.waiting + queue.in_progress for queue in queues),
            queues=tuple(sorted(queues, key=lambda queue: queue.name)),
        )

    async def _undeclared(self, queue: str) -> QueueView | None:
        log, filter, end = self._log, subjects.events(queue=queue), await self._log.end()
        if since := await _time_of_next(log, subjects.LOG, filter, self._empty_until.get(queue, 0)):
            waiting = await log.count(filter)
            return QueueView(name=queue, waiting=waiting, in_progress=0, waiting_since=since)
        self._empty_until[queue] = end
        return None


async def _queue(log: Log, consumer: api.ConsumerInfo) -> QueueView:
    config, times = consumer.config, []
    if consumer.num_pending and consumer.delivered:
        stream, after = consumer.stream_name, consumer.delivered.stream_seq
        filters = config.filter_subjects or [config.filter_subject or ">"]
        times = [await _time_of_next(log, stream, filter, after) for filter in filters]
    return QueueView(
        name=consumer.name,
        waiting=consumer.num_pending or 0,
        in_progress=consumer.num_ack_pending or 0,
        waiting_since=min((time for time in times if time), default=None),
    )


async def _time_of_next(log: Log, stream: str, filter: str, after: int) -> datetime | None:
    try:
        return (
            await retry_on_outage(partial(log.js.get_msg, stream, after + 1, filter, next=True))
        ).time
    except NotFoundError:
        return None
