"""Tells the gateway how its model calls have ended."""

import asyncio
from contextlib import suppress

from nats.aio.msg import Msg

from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.subjects import LaneId
from shunter_schemas import LlmCompleted, LlmFailed

_TYPES = (LlmCompleted.type, LlmFailed.type)


class Outcomes:
    """Listens to the log's repetitions, which cost far less than a consumer.

    One may be lost while NATS is away, so a call that goes on also looks at its lane's end.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._heard: dict[LaneId, asyncio.Queue[Entry | None]] = {}
        self._stopped = False

    async def listen(self) -> None:
        for type in _TYPES:
            ends = subjects.events(type=type, queue=subjects.NOBODY)
            await self._log.nc.subscribe(subjects.repeated(ends), cb=self._hear)

    def stop(self) -> None:
        self._stopped = True
        for heard in self._heard.values():
            heard.put_nowait(None)

    async def of(self, call: LaneId) -> LlmCompleted | LlmFailed | None:
        """To be awaited from before the call is requested. None if the gateway stops first."""
        self._heard[call] = heard = asyncio.Queue[Entry | None]()
        try:
            while not self._stopped:
                entry = None
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._log.tuning.outcome_look):
                        entry = await heard.get()
                entry = entry or (None if self._stopped else await self._log.last(call.filter))
                if entry and subjects.type_of(entry.subject) in _TYPES:
                    event = (await self._log.envelope(entry)).data
                    assert isinstance(event, LlmCompleted | LlmFailed)
                    return event
            return None
        finally:
            del self._heard[call]

    async def _hear(self, message: Msg) -> None:
        if heard := self._heard.get(LaneId.of(message.subject)):
            heard.put_nowait(Entry.of(message))
