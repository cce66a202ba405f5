"""Fans the log out to SSE readers from one consumer. A reader that lags reads the log instead."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress

import structlog
from nats import errors
from nats.aio.msg import Msg
from nats.js import api

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.connection import retry_on_outage
from shunter.bus.log import Entry, Log
from shunter.engine.pull import Pull, PullBroken

BUFFER_BYTES = 1024 * 1024
IDLE_SECONDS = 60
_BATCH = 1000
_PAUSE_A_READER = 10e-6

logger = structlog.get_logger()


class _Reader:
    """One reader's buffer of events that are still to be sent."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.size = 0
        self.behind = True
        """Whether the reader may have missed something, and so must read the log first."""
        self.news = asyncio.Event()

    def push(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.size += len(entry.payload)
        if self.size > BUFFER_BYTES:
            self.fall_behind()

    def take(self) -> list[Entry]:
        taken, self.entries, self.size = self.entries, [], 0
        return taken

    def fall_behind(self) -> None:
        self.entries.clear()
        self.size, self.behind = 0, True
        self.news.set()


class Feed:
    def __init__(self, log: Log) -> None:
        self.ready = False
        self._log = log
        self._readers: dict[tuple[str, str], set[_Reader]] = defaultdict(set)
        self._delivered = 0
        self._in_order = True
        self._ended = False
        self._wanted = asyncio.Event()
        """An event that is set while there is a reader, and for a while after."""
        self._last_left = 0.0
        self._to_wake: set[_Reader] = set()
        self._waking: asyncio.Task[None] | None = None

    async def follow(
        self, client: str, scope: str, after: int, *, live: bool = True
    ) -> AsyncGenerator[Entry, None]:
        """Each event past sequence `after`, once and in order. The scope, or both, may be `*`.

        Unless the reader is `live`, it doesn't need a reply's text as it comes.
        """
        async with aclosing(self.batches(client, scope, after, live=live)) as batches:
            async for batch in batches:
                for entry in batch:
                    yield entry

    async def batches(
        self, client: str, scope: str, after: int, *, live: bool = True
    ) -> AsyncGenerator[list[Entry], None]:
        """A scope's entries, with all that have come in one batch, as each write is costly."""
        async with AsyncExitStack() as reading:
            reader = reading.enter_context(self._reader(client, scope))
            if live:
                await reading.enter_async_context(self._announced(client, scope))
            while not self._ended:
                if reader.behind:
                    reader.behind = False
                    async for batch in self._log.pages(subjects.events(client, scope), after):
                        after = batch[-1].seq
                        yield batch
                elif not reader.entries:
                    reader.news.clear()
                    await reader.news.wait()
                elif batch := [entry for entry in reader.take() if entry.seq > after]:
                    after = batch[-1].seq
                    yield batch

    async def run(self) -> None:
        """Feed the readers until cancelled; then end their streams."""
        try:
            while not stopping():
                self.ready |= not self._wanted.is_set()
                await self._wanted.wait()
                try:
                    await self._consume()
                    continue
                except (PullBroken, errors.Error) as error:
                    logger.warning("feed.broken", error=str(error))
                self.ready = False
                await asyncio.sleep(0.5)
        finally:
            self.ready, self._ended = False, True
            self._send_all_to_the_log()

    async def _consume(self) -> None:
        config = api.ConsumerConfig(
            filter_subject=subjects.events(),
            deliver_policy=api.DeliverPolicy.NEW,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=10,
            num_replicas=1,
            mem_storage=True,
        )
        consumer = await retry_on_outage(lambda: self._log.js.add_consumer(subjects.LOG, config))
        self._delivered, self._in_order = 0, True
        self._send_all_to_the_log()  # For what came while there was no consumer.
        self.ready = True
        async with Pull(self._log.nc, subjects.LOG, consumer.name, self._take) as pull:
            while self._in_order and not stopping():
                if not self._readers and time.monotonic() - self._last_left > IDLE_SECONDS:
                    self._wanted.clear()  # Every event costs a little, even if nobody reads it.
                    return
                await pull.fetch(_BATCH)

    def _take(self, message: Msg) -> None:
        sequence = message.metadata.sequence
        self._delivered += 1
        self._in_order &= sequence.consumer == self._delivered  # Else one was lost on the way.
        if self._in_order and self._readers:
            entry = Entry(sequence.stream, message.subject, message.data, message.headers)
            client, scope, _ = subjects.LaneId.of(message.subject)
            for key in ((client, scope), (client, "*"), ("*", "*")):
                for reader in self._readers.get(key, ()):
                    reader.push(entry)
                    self._to_wake.add(reader)
            if self._to_wake and (self._waking is None or self._waking.done()):
                self._waking = asyncio.create_task(self._wake())

    async def _wake(self) -> None:
        """Wake the readers in rounds, with a pause to take in what came meanwhile.

        Without it, each event of a burst would cost a write to every reader, and hold up the next.
        """
        while self._to_wake:
            readers, self._to_wake = self._to_wake, set()
            for reader in readers:
                reader.news.set()
            await asyncio.sleep(0)  # They write.
            await asyncio.sleep(len(readers) * _PAUSE_A_READER)

    def _send_all_to_the_log(self) -> None:
        for readers in self._readers.values():
            for reader in readers:
                reader.fall_behind()

    @asynccontextmanager
    async def _announced(self, client: str, scope: str) -> AsyncIterator[None]:
        """Tells the llm worker that somebody follows. Of all such readers, one answers."""

        async def answer(request: Msg) -> None:
            await request.respond(b"")

        asked = await self._log.nc.subscribe(subjects.followers(client, scope), "any", answer)
        try:
            yield
        finally:
            with suppress(errors.Error):
                await asked.unsubscribe()

    @contextmanager
    def _reader(self, client: str, scope: str) -> Iterator[_Reader]:
        reader = _Reader()
        self._readers[client, scope].add(reader)
        self._wanted.set()
        try:
            yield reader
        finally:
            self._last_left = time.monotonic()
            self._readers[client, scope].discard(reader)
            if not self._readers[client, scope]:
                del self._readers[client, scope]
