"""The one consumer loop: bounded concurrency, heartbeats, retries, dead letters, a clean stop."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import structlog
from nats import errors
from nats.aio.msg import Msg
from nats.js import api

from shunter.base.cancellation import stop, stopping
from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Log
from shunter.bus.retired import Retired
from shunter.config.root import Config

from . import metrics
from .dead_letters import DeadLetters
from .handler import Delivery, Handler, RetryLater, Superseded
from .journal import TooNew
from .pull import Pull, PullBroken

MAX_FAILURES = 3
_PAUSE = 0.5

logger = structlog.get_logger()


@dataclass(frozen=True)
class Queue:
    """A durable consumer, which all replicas of a worker share."""

    name: str
    stream: str
    filter: str | tuple[str, ...]
    vital: bool = False
    """Whether a task can't go on without its messages in this queue."""
    from_now: bool = False
    """Whether a new consumer skips the messages that were stored before it was made."""

    @classmethod
    def of_events(cls, name: str) -> "Queue":
        return cls(name, subjects.LOG, subjects.events(queue=name), vital=True)

    @classmethod
    def of_timers(cls, name: str) -> "Queue":
        anywhere = subjects.LaneId("*", "*", "*")
        return cls(f"{name}-timers", subjects.TIMERS, subjects.timer(anywhere, "*", name), True)


class Consumer:
    def __init__(
        self, log: Log, config: Config, queue: Queue, handler: Handler, slots: int | None = None
    ) -> None:
        self.queue = queue
        self.ready = False
        self._log = log
        self._config = config
        self._handler = handler
        self._slots = slots or config.concurrency
        self._dead_letters = DeadLetters(log, queue.name, vital=queue.vital)
        self._wait = metrics.QUEUE_WAIT.labels(queue.name)
        metrics.DEAD_LETTERS.labels(queue.name)
        self._working: dict[asyncio.Task[None], Msg] = {}
        self._held: set[int] = set()
        self._slot_freed = asyncio.Event()

    async def run(self) -> None:
        """Consume until cancelled. Then finish what ends soon, and hand back the rest."""
        heartbeat = asyncio.create_task(self._send_heartbeats())
        try:
            while not stopping():
                try:
                    await self._fetch()
                except (PullBroken, errors.Error) as error:
                    logger.warning("consumer.broken", queue=self.queue.name, error=str(error))
                    self.ready = False
                    await asyncio.sleep(_PAUSE)
        finally:
            self.ready = False
            if self._working:
                await asyncio.wait(self._working, timeout=self._config.stop_seconds)
            await stop(*(task for task in self._working if not self._handler.must_finish(task)))
            if self._working:
                await asyncio.wait(self._working, timeout=self._config.stop_write_seconds)
            await stop(heartbeat, *self._working)

    async def _fetch(self) -> None:
        await self.declare()
        async with Pull(self._log.nc, self.queue.stream, self.queue.name, self._start) as pull:
            while not stopping():
                self.ready = await self._handler.available()
                if not self.ready:
                    await asyncio.sleep(_PAUSE)
                elif (free := self._slots - len(self._working)) > 0:
                    await pull.fetch(free)
                else:
                    self._slot_freed.clear()
                    await self._slot_freed.wait()

    async def declare(self) -> None:
        # Creating a consumer that exists updates it. One that was deleted starts from the
        # beginning of the stream, which is harmless: every handler is safe to repeat.
        queue = self.queue
        config = api.ConsumerConfig(
            durable_name=queue.name,
            filter_subject=queue.filter if isinstance(queue.filter, str) else None,
            filter_subjects=None if isinstance(queue.filter, str) else list(queue.filter),
            deliver_policy=api.DeliverPolicy.NEW if queue.from_now else api.DeliverPolicy.ALL,
            ack_wait=self._config.takeover_seconds,
            max_deliver=-1,
            max_ack_pending=-1,
        )
        await retry_on_outage(lambda: self._log.js.add_consumer(queue.stream, config))

    def _start(self, message: Msg) -> None:
        about = message.metadata
        seq = about.sequence.stream
        # After an outage the server may send again what this replica is still working on.
        if seq not in self._held:
            self._held.add(seq)
            if about.num_delivered == 1:
                self._wait.observe(max(time.time() - about.timestamp.timestamp(), 0))
            delivery = Delivery(
                seq, message.subject, message.data, message.headers,
                about.num_delivered, about.timestamp,
            )  # fmt: skip
            task = asyncio.create_task(self._work(message, delivery))
            self._working[task] = message
            task.add_done_callback(self._free)

    def _free(self, task: asyncio.Task[None]) -> None:
        del self._working[task]
        self._slot_freed.set()

    async def _work(self, message: Msg, delivery: Delivery) -> None:
        structlog.contextvars.bind_contextvars(subject=delivery.subject, seq=delivery.seq)
        # An acknowledgement that is lost only means one more delivery.
        with suppress(errors.Error):
            try:
                try:
                    await self._attempt(delivery)
                finally:
                    self._held.discard(delivery.seq)
            except RetryLater as later:
                await message.nak(later.seconds)
            except Superseded:
                logger.info("message.superseded")
            except asyncio.CancelledError:
                await message.nak()
                raise
            else:
                await message.ack()

    async def _attempt(self, delivery: Delivery) -> None:
        try:
            await self._handler.handle(delivery)
        except (RetryLater, Superseded):
            raise
        except Retired:
            pass
        except TooNew as event:
            logger.warning("message.too_new", unknown=str(event))
            raise RetryLater(self._log.tuning.too_new_retry) from None
        except Exception as error:
            logger.exception("message.failed")
            failures = await self._dead_letters.count_failure(delivery)
            if failures < MAX_FAILURES:
                raise RetryLater(self._log.tuning.handler_retry * 2 ** (failures - 1)) from None
            failure = await self._dead_letters.record(delivery, error)
            try:
                await self._handler.give_up(delivery, failure)
            except Exception:
                logger.exception("message.unanswered")  # The planner hears the dead letter.

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._config.takeover_seconds / 4)
            for task, message in list(self._working.items()):
                if self._log.nc.is_connected and not task.done():
                    with suppress(errors.Error):
                        await message.in_progress()
