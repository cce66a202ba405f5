"""The events of a direct call, which are written to the log behind it.

A call that ends within a tenth of a second leaves only its start and its outcome. A longer one
gets the same events as a call that goes by the log, so that another replica can take it over.
"""

import asyncio
from collections import deque
from dataclasses import replace

from shunter.bus.log import Log, new_envelope
from shunter.bus.room import ACCEPTING
from shunter.bus.subjects import LaneId
from shunter.engine.effect_state import EffectState
from shunter.engine.journal import Lane
from shunter.protocols import as_logged
from shunter_schemas import Envelope, Event, LlmQueued, LlmRequested, LlmRouted, Routing

QUICK_SECONDS = 0.1


class CallRecord(Lane[EffectState]):
    """A lane whose appends wait for nothing."""

    def __init__(self, log: Log, requested: Envelope) -> None:
        assert requested.to
        lane = LaneId(requested.client, requested.subject, requested.to)
        super().__init__(log, lane, EffectState())
        self.request_seq = 0
        """The request's place in the log, once it is there."""
        self.is_begun = False
        """Whether the log may have some of the call's events."""
        self._requested = requested
        self._unwritten: deque[Envelope] = deque()
        self._news = asyncio.Event()
        self._is_complete = False
        self._is_urgent = False

    @property
    def is_empty(self) -> bool:
        return self.last is None and not self.is_begun

    async def catch_up(self) -> bool:
        return False

    async def append(self, event: Event, cause: Envelope | str | None = None) -> bool:
        envelope = new_envelope(
            event, self.id, self._length + 1, self._log.source, cause or self.last
        )
        self._advance(envelope, self.seq, self.state.after(event))
        self._unwritten.append(envelope)
        self._news.set()
        return True

    def assume_routed(self, routing: Routing) -> None:
        """Another replica has chosen the call's model."""
        routed = LlmRouted(**dict(routing), call=self.id.name, queue="", request=0, number=0)
        self.state = replace(self.state, requeued=routed)

    def write_even_if_full(self) -> None:
        """Write what there is, also if the log has no room for new calls."""
        self._is_urgent = True

    def complete(self) -> None:
        """No more events will come."""
        self._is_complete = True
        self._news.set()

    async def write(self, *, in_full: bool) -> None:
        """Write each event, until the record is complete. Raises Conflict after a takeover."""
        self.is_begun = True
        while not self._is_urgent and await self._log.room.share() >= ACCEPTING:  # noqa: ASYNC110
            await asyncio.sleep(self._log.tuning.room_look)
        if in_full or not self._shorten():
            self.request_seq = await self._log.append(self._logged_request(), after=0)
        while self._unwritten or not self._is_complete:
            self._news.clear()
            if self._unwritten:
                self.seq = await self._log.append(self._unwritten[0], after=self.seq)
                self._unwritten.popleft()
            else:
                await self._news.wait()

    def _shorten(self) -> bool:
        """Leave only the start and the outcome, if the call has ended with its first attempt."""
        if not self.state.closed or self.state.failed_attempts:
            return False
        first, *rest = (each for each in self._unwritten if not isinstance(each.data, LlmQueued))
        self._unwritten = deque([first.model_copy(update={"causedby": None}), *rest])
        return True

    def _logged_request(self) -> Envelope:
        request = self._requested.data
        assert isinstance(request, LlmRequested)
        assert request.outside
        outside = request.outside.model_copy(update={"direct": True})
        logged = as_logged(request).model_copy(update={"outside": outside})
        return self._requested.model_copy(update={"data": logged})
