"""Tells their callers how the model calls that go by the log have ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nats.aio.msg import Msg

from shunter.bus import subjects
from shunter.bus.callers import Ending
from shunter.bus.log import Entry, Log
from shunter.bus.subjects import LaneId
from shunter_schemas import AttemptReport, LlmCompleted, LlmFailed

_TYPES = (LlmCompleted.type, LlmFailed.type)


class Outcomes:
    """Listens to the log's repetitions, which cost far less than a consumer.

    One may be lost while NATS is away, so a call that goes on also looks at its lane's end.
    """

    def __init__(self, log: Log) -> None:
        self.stopped = False
        self._log = log
        self._listeners: dict[LaneId, Callable[[Entry | None], None]] = {}

    async def listen(self) -> None:
        for type in _TYPES:
            ends = subjects.events(type=type, queue=subjects.NOBODY)
            await self._log.nc.subscribe(subjects.repeated(ends), cb=self._hear)

    def stop(self) -> None:
        self.stopped = True
        for listener in self._listeners.values():
            listener(None)

    @contextmanager
    def awaiting(self, call: LaneId, listener: Callable[[Entry | None], None]) -> Iterator[None]:
        """The listener gets the call's closing event; or None, if the gateway stops first."""
        self._listeners[call] = listener
        try:
            yield
        finally:
            del self._listeners[call]

    async def look_up(self, call: LaneId) -> Entry | None:
        entry = await self._log.last(call.filter)
        return entry if entry and subjects.type_of(entry.subject) in _TYPES else None

    async def ending_in(self, entry: Entry) -> Ending:
        event = (await self._log.envelope(entry)).data
        assert isinstance(event, AttemptReport)
        return Ending(event.attempt, event.failure if isinstance(event, LlmFailed) else None)

    async def _hear(self, message: Msg) -> None:
        if listener := self._listeners.get(LaneId.of(message.subject)):
            listener(Entry.of(message))
