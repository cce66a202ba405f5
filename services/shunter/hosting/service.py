"""A worker's process: FastStream's lifecycle around its consumers, with health and metrics."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any

import structlog
from faststream.asgi import AsgiFastStream, AsgiResponse, get
from nats.js.errors import NotFoundError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shunter.bus import connection, queries, streams
from shunter.bus.buckets import keep_in_memory
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.engine.consumer import Consumer, Queue
from shunter.engine.handler import Handler
from shunter.engine.overflow import Overflow
from shunter_schemas import Model

from . import metrics
from .broker import new_broker
from .new_tasks_only import OnlyNewTasks
from .replicas import Presence
from .serving import Lifetime, listening

logger = structlog.get_logger()


class Service:
    """One replica of a worker. Its `wire` function says what it consumes and answers."""

    log: Log

    def __init__(
        self,
        name: str,
        config: Config,
        wire: "Wire",
        *,
        read_only: bool = False,
        since: datetime | None = None,
    ) -> None:
        self.name = name
        self.config = config
        self.read_only = read_only
        """It was started only to answer a command, and is not listed as a replica."""
        self.since = since
        """Set if a command has started the system for a task of its own: when it did."""
        self.resources = AsyncExitStack()
        """Closed when the worker stops, after its consumers."""
        self._wire = wire
        self._consumers: list[Consumer] = []
        self._jobs: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._started = False
        self._broker = new_broker(config, name)
        self._app = AsgiFastStream(
            self._broker,
            logger=None,
            asgi_routes=[
                ("/healthz", get(self._health)),
                ("/readyz", get(self._readiness)),
                ("/metrics", get(self._metrics)),
            ],
        )

    def consume(self, queue: Queue, handler: Handler, slots: int | None = None) -> None:
        handler = self.limited(handler) if queue.vital else handler
        self._consumers.append(consumer := Consumer(self.log, self.config, queue, handler, slots))
        self.keep_running(consumer.run)

    async def consume_with_overflow(
        self, queue: str, handler_for: Callable[[str, Overflow], Handler], slots: int | None = None
    ) -> Overflow:
        def limited(own: str, overflow: Overflow) -> Handler:
            return self.limited(handler_for(own, overflow))

        overflow = Overflow(self.log, self.config, queue, slots or self.config.concurrency, limited)
        await overflow.open(queue)
        self.keep_running(overflow.run)
        return overflow

    def limited(self, handler: Handler) -> Handler:
        """The handler of a task's messages, as a system that one command has started needs it."""
        return OnlyNewTasks(self.log, handler, self.since) if self.since else handler

    async def drop(self, *queues: Queue) -> None:
        """Remove the queues of a feature that is off, whose backlog would grow for ever."""
        for queue in () if self.read_only else queues:
            with suppress(NotFoundError):
                await connection.retry_on_outage(
                    partial(self.log.js.delete_consumer, queue.stream, queue.name)
                )

    def keep_running(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run the job until the worker stops. If it fails, so does the worker."""
        self._jobs.append(job)

    def answer(
        self, kind: type[queries.A], respond: Callable[[queries.A], Awaitable[Model]]
    ) -> None:
        queries.answer(self._broker, kind, respond)

    @property
    def ready(self) -> bool:
        started = self._started and self.log.nc.is_connected and not self.log.stalled
        return started and all(consumer.ready for consumer in self._consumers)

    async def run(self) -> None:
        """Work until cancelled."""
        nc = await self._broker.connect()
        try:
            self.log = metrics.CountedLog(nc, self.config, self.name)
            await streams.set_up(nc, self.config)
            await keep_in_memory(nc, self.log.js, *streams.SELDOM_WRITTEN)
            async with self.resources:
                await self._wire(self)
                await self._app.start()
                metrics.start_at_zero(self.name, self.config)
                if not self.read_only:
                    presence = Presence(self.log, self.config.takeover_seconds)
                    await presence.announce()
                    self.keep_running(presence.keep_up)
                logger.info("worker.started")
                self._started = True
                async with asyncio.TaskGroup() as jobs:
                    for job in self._jobs:
                        jobs.create_task(job())
                    await connection.watch(nc)
        finally:
            if nc.is_connected:
                await self._app.stop()
            await connection.close(nc)

    async def serve(self, port: int, lifetime: Lifetime) -> None:
        """Work, and answer health checks, until a signal."""
        async with listening(self._app, self.config.host, port):
            await lifetime.run(self.run())

    async def _health(self, scope: Any) -> AsgiResponse:
        return AsgiResponse(b"ok\n", 200)

    async def _readiness(self, scope: Any) -> AsgiResponse:
        if self.ready:
            return AsgiResponse(b"ok\n", 200)
        return AsgiResponse(b"It can't fetch work, or can't store its results.\n", 503)

    async def _metrics(self, scope: Any) -> AsgiResponse:
        return AsgiResponse(generate_latest(), 200, {"content-type": CONTENT_TYPE_LATEST})


Wire = Callable[[Service], Awaitable[object]]
