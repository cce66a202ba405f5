"""Carries one model call over the bus, and its reply back. A caller who hangs up cancels it."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from shunter.base.cancellation import stop
from shunter.base.errors import TooLarge
from shunter.bus.callers import ERROR_DETAIL, Head, Piece
from shunter.bus.queries import Unavailable
from shunter.engine.journal import Lane
from shunter.prompting.tokens import TOO_LONG
from shunter.protocols.api import CONTEXT_EXCEEDED, Api, Pings
from shunter_schemas import CancelRequested, Event, Failure, Json, LlmCompleted, LlmFailed
from shunter_schemas.limits import MAX_BODY_BYTES

from ..auth.revocation import Validity
from ..context import request_timeout, wait_for_disconnect
from .calls import Caller
from .upload import Upload

_STATUS_BY_CODE = {"unknown_model": 404, "not_pulled": 404, "model_not_allowed": 403}
_STATUS_BY_CODE |= {TOO_LONG: 400, "tool_schema": 400, "no_native_tools": 400, "too_dear": 402}
_STATUS_BY_CODE |= {
    "connection": 503,
    "busy": 503,
    "loading": 503,
    "out_of_memory": 503,
    "stalled": 504,
}
_STATUS_BY_CODE |= {f"http_{status}": status for status in (400, 404, 413, 422, 503)}
_STATUS_BY_CODE["invalid_api_key"] = 401
_STATUS_BY_CODE["http_501"] = 400  # What llama.cpp says of a model that lacks a feature.
_STATUS_BY_KIND = {"over_budget": 402, "rate_limited": 429, "safety_blocked": 400, "refused": 400}
# OpenAI's names, which clients act on.
_CODES = {
    TOO_LONG: CONTEXT_EXCEEDED,
    "unknown_model": "model_not_found",
    "not_pulled": "model_not_found",
}
_CODES |= {"http_429": "rate_limit_exceeded", "prompt": "content_filter"}
_CODES |= dict.fromkeys(["monthly_budget", "too_dear"], "insufficient_quota")
_PINGS_LEFT_OUT = 5
"""So the first comes after 50 s, just before a proxy's usual timeout."""
_STOPPING = Failure(kind="interrupted", code="connection", message="The gateway is stopping.")
_REVOKED = Failure(kind="refused", code="invalid_api_key", message="The key no longer works.")
_BROKE_OFF = Failure(
    kind="request_failed",
    code="broken",
    message="The reply broke off after part of it was sent. Ask again.",
)


@dataclass(frozen=True)
class _CallerLane:
    closed: bool = False

    def after(self, event: Event) -> Self:
        return replace(self, closed=isinstance(event, CancelRequested))


class Relay(Response):
    """The status is sent only with the first bytes, so that a refusal is still an HTTP error.

    A stream that has none for long is begun all the same, and kept alive with pings.
    """

    def __init__(
        self,
        caller: Caller,
        api: Api,
        body: Json,
        on_success: Callable[[str, bytes], Awaitable[None]] | None = None,
        upload: Upload | None = None,
    ) -> None:
        """`on_success` is given the call's scope and the end of the reply, before the caller is."""
        super().__init__()
        lane, self._request = caller.lane_and_request(api, body)
        self._size = len(self._request.model_dump_json().encode())
        if self._size > MAX_BODY_BYTES:
            raise TooLarge("The text of the call is larger than the limit of 8 MB.")
        self.request_body = to_json(body)
        self._caller = caller
        self._dialect = api.dialect
        assert self._request.outside
        streams = api.dialect.streams(body)
        self._pings = api.dialect.pings(body, self._request.outside.id) if streams else None
        self._upload = upload
        self._on_success = on_success
        self._lane = Lane(caller.link.log, lane, _CallerLane())
        self._call = lane.sibling(self._request.call)
        self._open = self._started = self._committed = False
        """The call may be running; the status has been sent; some of a reply has been taken."""
        self._attempt = self._received = 0
        self._head: Head | None = None
        self._held: list[bytes] = []
        self._news: asyncio.Queue[bytes | Failure | LlmCompleted | LlmFailed] = asyncio.Queue()

    def begin(self, attempt: int) -> bool:
        if self._committed:
            self._news.put_nowait(_BROKE_OFF)
        elif attempt > self._attempt:
            self._attempt, self._received, self._head, self._held = attempt, 0, None, []
        return attempt == self._attempt and not self._committed

    def uploaded(self, offset: int, size: int) -> bytes | None:
        return self._upload.read(offset, size) if self._upload else None

    def take(self, piece: Piece) -> bool:
        if piece.attempt == self._attempt and piece.offset == self._received:
            self._head, self._received = piece.head, self._received + len(piece.data)
            self._committed |= not piece.held
            (self._held.append if piece.held else self._news.put_nowait)(piece.data)
        return piece.attempt == self._attempt

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        # Taken over from the middleware, which would end a stream without saying why.
        self._validity: Validity | None = scope.get("state", {}).pop("validity", None)
        answering = asyncio.create_task(self._answer())
        listening = asyncio.create_task(self._listen(receive))
        try:
            with self._caller.link.callers.waiting_for(self._call, self):
                await asyncio.wait([answering, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(answering, listening)
            await self._cancel()
        if not answering.cancelled():
            answering.result()

    async def _listen(self, receive: Receive) -> None:
        """Returns when the caller has gone."""
        if self._upload is None or await self._upload.fill_from(receive):
            await wait_for_disconnect(receive)

    async def _answer(self) -> None:
        following = asyncio.create_task(self._await_outcome())
        watching = asyncio.create_task(self._await_revocation())
        try:
            async with request_timeout():
                await self._caller.link.admission.check_storage(self._size)
                self._open = True
                await self._lane.append(self._request, self._caller.traceparent)
            while isinstance(news := await self._next(), bytes):
                await self._write(news, more=True)
        finally:
            await stop(following, watching)
        if isinstance(news, Failure):
            return await self._fail(news)
        self._open, held = False, self._fitted(b"".join(self._held))
        if isinstance(news, LlmCompleted):
            if self._on_success:
                await self._on_success(self._lane.id.scope, held)
        elif news.attempt != self._attempt or not held:
            return await self._fail(news.failure)
        elif self._started and self._head and self._head.status >= 300:
            return await self._fail(news.failure)  # The server's error has no place in a stream.
        return await self._write(held, more=False)

    async def _next(self) -> bytes | Failure | LlmCompleted | LlmFailed:
        """The first ping comes late, as an error after it can no longer have its own status."""
        pause = self._caller.link.config.tuning.sse_ping
        if not self._started:
            pause *= _PINGS_LEFT_OUT
        try:
            async with asyncio.timeout(pause if self._pings else None):
                news = await self._news.get()
        except TimeoutError:
            assert self._pings
            return self._pings.frame if self._started else await self._open_stream(self._pings)
        return self._fitted(news) if isinstance(news, bytes) else news

    async def _open_stream(self, pings: Pings) -> bytes:
        await self._start(Head(200, {"content-type": self._dialect.media_type}))
        return pings.opening()

    def _fitted(self, data: bytes) -> bytes:
        return self._pings.fitted(data) if self._pings else data

    async def _await_outcome(self) -> None:
        outcome = None
        try:
            outcome = await self._caller.link.outcomes.of(self._call)
        finally:
            self._news.put_nowait(outcome or _STOPPING)

    async def _await_revocation(self) -> None:
        if self._validity:
            await self._validity.wait_until_lost()
            self._news.put_nowait(_REVOKED)

    async def _fail(self, failure: Failure) -> None:
        status = _STATUS_BY_CODE.get(failure.code or "") or _STATUS_BY_KIND.get(failure.kind, 502)
        told = self._head.headers if self._head else {}
        error = (
            status,
            told.get(ERROR_DETAIL, failure.message),
            _CODES.get(failure.code or "", failure.code),
        )
        if self._pings and not self._started and self._dialect.is_told_in_stream(error[2]):
            await self._write(await self._open_stream(self._pings), more=True)
        if self._started:
            return await self._write(self._dialect.error_frame(*error), more=False)
        headers = {"retry-after": told["retry-after"]} if "retry-after" in told else {}
        await self._start(Head(status, headers | {"content-type": "application/json"}))
        return await self._write(json.dumps(self._dialect.error(*error)).encode(), more=False)

    async def _write(self, data: bytes, *, more: bool) -> None:
        if self._head:
            await self._start(self._head)
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def _start(self, head: Head) -> None:
        if not self._started:
            self._started = True
            own = {"x-shunter-call": self._lane.id.scope, "x-accel-buffering": "no"}
            raw = [(name.encode(), value.encode()) for name, value in (head.headers | own).items()]
            await self._send({"type": "http.response.start", "status": head.status, "headers": raw})

    async def _cancel(self) -> None:
        cancel = CancelRequested(child=self._request.cancel_route, reply_to=self._request.reply_to)
        with suppress(Unavailable):
            async with request_timeout():
                while self._open and not self._lane.state.closed:
                    await self._lane.append(cancel)
