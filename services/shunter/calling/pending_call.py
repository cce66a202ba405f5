"""The caller's side of one model call: it gets the call to a worker, and gathers the reply."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from nats import errors
from pydantic_core import from_json, to_json

from shunter.base.errors import StorageFull, TooLarge
from shunter.bus.callers import Ending, Head, Offer, Piece
from shunter.bus.log import Entry
from shunter.bus.queries import Unavailable, request_timeout
from shunter.bus.subjects import LaneId
from shunter.engine.journal import Lane
from shunter.protocols import as_logged, with_chat
from shunter.protocols.api import Api
from shunter_schemas import CancelGpuWork, CancelRequested, Event, Failure, Json, LlmRequested
from shunter_schemas.limits import MAX_BODY_BYTES

from .link import CallLink
from .upload import Upload

News: TypeAlias = bytes | Ending | Failure
"""More of the reply; the end that the worker has reported; or one that the gateway has made."""

_STOPPING = Failure(kind="interrupted", code="connection", message="The gateway is stopping.")
_CANCELLED = Failure(
    kind="refused", code="cancelled", message="An operator has cancelled the call."
)
BROKE_OFF = Failure(
    kind="request_failed",
    code="broken",
    message="The reply broke off after part of it was sent. Ask again.",
)


@dataclass(frozen=True)
class _CallerLane:
    closed: bool = False

    def after(self, event: Event) -> Self:
        return replace(self, closed=isinstance(event, CancelRequested))


@dataclass(frozen=True)
class _SendByTheLog:
    is_recorded: bool


class PendingCall:
    def __init__(
        self,
        link: CallLink,
        lane: LaneId,
        request: LlmRequested,
        api: Api,
        body: Json,
        upload: Upload | None = None,
        traceparent: str | None = None,
    ) -> None:
        self.lane, self._request = lane, request
        assert self._request.outside
        self.id = self._request.outside.id
        self.request_body = to_json(body)
        if len(self.request_body) > MAX_BODY_BYTES:
            text = with_chat(self._request, body).chat.model_dump_json()
            if len(text.encode()) > MAX_BODY_BYTES:
                raise TooLarge("The text of the call is larger than the limit of 8 MB.")
        self.is_direct = request.job is None and not api.manages
        self.attempt = 0
        self.head: Head | None = None
        self.held: list[bytes] = []
        """The end of the reply, or all of one that may yet be replaced by another attempt's."""
        self._bus = link
        self._traceparent = traceparent
        self._upload = upload
        self._call = self.lane.sibling(self._request.call)
        self._logged: Lane[_CallerLane] | None = None
        """The caller's lane, once the call may be in the log."""
        self._has_ended = False
        self._is_committed = False
        """Whether some of the reply may have reached the caller, so no attempt can follow."""
        self._pieces = 0
        self._silent_seconds = 0.0
        self._last_look = time.monotonic()
        self._news: asyncio.Queue[News | Entry | _SendByTheLog] = asyncio.Queue()

    @asynccontextmanager
    async def sent(self) -> AsyncIterator[None]:
        """The call is cancelled if the block ends before it has."""
        bus = self._bus
        with bus.callers.waiting_for(self.id, self), bus.outcomes.awaiting(self._call, self._hear):
            try:
                await self._send()
                yield
            finally:
                if not self._has_ended:
                    await self._cancel()

    def abandon(self, failure: Failure) -> None:
        self._news.put_nowait(failure)

    def cancel_if_meant(self, asked: CancelGpuWork) -> bool:
        assert self._request.outside
        caller = self._request.outside.caller
        is_meant = asked.means(self.lane.client, self.lane.scope, caller.name if caller else None)
        if is_meant and asked.caller and self._request.outside.batch:
            return False  # Its batch is being cancelled, and must not record the line as failed.
        if is_meant:
            self.abandon(_CANCELLED)
        return is_meant

    async def next_news(self, seconds: float) -> News | None:
        """The next news of the call, or None if there is none within this time."""
        if self._news.empty():
            try:
                async with asyncio.timeout(seconds):
                    news = await self._news.get()
            except TimeoutError:
                await self._look_after(seconds)
                return None
        else:
            news = self._news.get_nowait()
        if isinstance(news, _SendByTheLog):
            return await self._send_by_the_log(is_recorded=news.is_recorded)
        if isinstance(news, Entry):
            news = await self._bus.outcomes.ending_in(news)
        self._has_ended = self._has_ended or isinstance(news, Ending)
        return news

    def heard_from_worker(self) -> None:
        self._silent_seconds = 0

    def use_the_log(self, *, is_recorded: bool) -> None:
        if self.is_direct:
            self.is_direct = False
            self._start_attempt(0)
            self._news.put_nowait(BROKE_OFF if self._is_committed else _SendByTheLog(is_recorded))
            if is_recorded:
                self._logged = Lane(self._bus.log, self.lane, _CallerLane())

    def begin(self, attempt: int) -> bool:
        if self._is_committed:
            self._news.put_nowait(BROKE_OFF)
            return False
        if attempt > self.attempt:
            self._start_attempt(attempt)
        return attempt == self.attempt

    def uploaded(self, offset: int, size: int) -> bytes | None:
        return self._upload.read(offset, size) if self._upload else None

    def take(self, piece: Piece) -> int | None:
        if piece.attempt < self.attempt:  # A repeat that the next attempt has overtaken.
            return piece.number + 1
        if piece.attempt > self.attempt and not self.begin(piece.attempt):
            return None
        if piece.number == self._pieces:
            self._pieces += 1
            self.head = piece.head or self.head
            if piece.held:
                self.held.append(piece.data)
            else:
                self._is_committed = True
                self._news.put_nowait(piece.data)
            if piece.ending:
                self._news.put_nowait(piece.ending)
        return self._pieces

    def _start_attempt(self, attempt: int) -> None:
        self.attempt, self._pieces, self.head, self.held = attempt, 0, None, []

    def _hear(self, outcome: Entry | None) -> None:
        if outcome is None:
            self._news.put_nowait(_STOPPING)
        elif not self.is_direct:
            self._news.put_nowait(outcome)

    async def _send(self) -> None:
        if self._bus.outcomes.stopped:
            self._news.put_nowait(_STOPPING)
        elif self.is_direct:
            size, traceparent = len(self.request_body), self._traceparent
            offer = Offer(lane=self.lane, request=self._request, traceparent=traceparent, size=size)
            try:
                await self._bus.callers.offer(self.id, offer, self.request_body)
            except errors.Error:
                self.use_the_log(is_recorded=False)
        else:
            self._news.put_nowait(_SendByTheLog(is_recorded=False))

    async def _send_by_the_log(self, *, is_recorded: bool) -> Failure | None:
        request = as_logged(with_chat(self._request, from_json(self.request_body)))
        lane = self._logged or Lane(self._bus.log, self.lane, _CallerLane())
        try:
            async with request_timeout():
                if is_recorded and await lane.catch_up():
                    return None
                await self._bus.log.room.check(len(request.model_dump_json()))
                self._logged = lane
                await lane.append(request, self._traceparent)
        except StorageFull as error:
            return Failure(kind="refused", code="log_full", message=str(error))
        except Unavailable as error:
            return Failure(kind="interrupted", code="connection", message=str(error))
        return None

    async def _look_after(self, quiet_seconds: float) -> None:
        """Notice a worker that has died, and an outcome that was lost on its way."""
        bus = self._bus
        if self.is_direct:
            # Neither an outage of NATS nor a stall of this process is the worker's silence.
            self._silent_seconds += quiet_seconds
            if not bus.log.nc.is_connected:
                self._silent_seconds = 0
            if self._silent_seconds >= bus.config.takeover_seconds:
                self.use_the_log(is_recorded=True)
        elif time.monotonic() - self._last_look >= bus.config.tuning.outcome_look:
            self._last_look = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(quiet_seconds):
                    if outcome := await bus.outcomes.look_up(self._call):
                        self._news.put_nowait(outcome)

    async def _cancel(self) -> None:
        await self._bus.callers.hang_up(self.id)
        lane, request = self._logged, self._request
        cancel = CancelRequested(child=request.cancel_route, reply_to=request.reply_to)
        with suppress(Unavailable):
            async with request_timeout():
                # A request that is stored after this is closed when its worker finds nobody here.
                if lane and (lane.seq or await lane.catch_up()):
                    while not lane.state.closed:
                        await lane.append(cancel)
