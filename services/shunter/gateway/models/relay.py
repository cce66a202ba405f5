"""The HTTP response of one model call. A caller who hangs up cancels the call."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable

from fastapi import Response
from starlette.types import Receive, Scope, Send

from shunter.base.cancellation import stop
from shunter.base.disconnects import wait_for_disconnect
from shunter.bus.callers import ERROR_DETAIL, Ending, Head
from shunter.calling.pending_call import BROKE_OFF
from shunter.calling.upload import Upload
from shunter.protocols.api import Api, Pings
from shunter_schemas import Failure, Json

from ..auth.revocation import Validity
from .calls import Caller
from .errors import code_of, status_of

_PINGS_LEFT_OUT = 5
"""The pings that are skipped, so that the first comes after 50 s, before a proxy times out."""
_HUNG_UP = Failure(kind="cancelled", message="The caller has gone.")
_REVOKED = Failure(kind="refused", code="invalid_api_key", message="The key no longer works.")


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
        self._call = caller.call(api, body, upload)
        self._config = caller.link.config
        self._dialect = api.dialect
        self._pings = api.dialect.pings(body, self._call.id) if api.dialect.streams(body) else None
        self._upload = upload
        self._on_success = on_success
        self._has_started = False
        """Whether the status has been sent."""
        self._last_write = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        # Taken over from the middleware, which would end a stream without saying why.
        validity: Validity | None = scope.get("state", {}).pop("validity", None)
        listening = asyncio.create_task(self._listen(receive))
        try:
            async with self._call.sent():
                end = await self._pass_on(validity)
                if isinstance(end, Ending):
                    await self._finish(end)
                elif end is not _HUNG_UP:
                    await self._fail(end)
        finally:
            await stop(listening)

    async def _listen(self, receive: Receive) -> None:
        if self._upload is None or await self._upload.fill_from(receive):
            await wait_for_disconnect(receive)
        self._call.abandon(_HUNG_UP)

    async def _pass_on(self, validity: Validity | None) -> Ending | Failure:
        """Send the caller what comes of the reply, until the call ends."""
        tuning = self._config.tuning
        tick = min(tuning.sse_ping, tuning.revocation_check, self._config.takeover_seconds / 4)
        while True:
            news = await self._call.next_news(tick)
            if isinstance(news, Ending | Failure):
                return news
            if validity and not await validity.holds():
                return _REVOKED
            if news is not None:
                await self._write(self._fitted(news), more=True)
            elif self._pings:
                await self._ping_if_due(self._pings)

    async def _ping_if_due(self, pings: Pings) -> None:
        """The first ping comes late, as an error after it can no longer have its own status."""
        quiet, pause = time.monotonic() - self._last_write, self._config.tuning.sse_ping
        if self._has_started and quiet >= pause:
            await self._write(pings.frame, more=True)
        elif quiet >= pause * _PINGS_LEFT_OUT:
            await self._open_stream(pings)

    async def _finish(self, ending: Ending) -> None:
        call = self._call
        rest = self._fitted(b"".join(call.held))
        is_this_attempts = ending.attempt == call.attempt and call.head is not None
        if ending.failure is None and not is_this_attempts:
            return await self._fail(BROKE_OFF)
        if ending.failure is None:
            if self._on_success:
                await self._on_success(call.lane.scope, rest)
            return await self._write(rest, more=False)
        # A server's own error is passed on as it is, but has no place in a stream that has begun.
        is_error_document = call.head is not None and call.head.status >= 300
        if is_this_attempts and rest and not (self._has_started and is_error_document):
            return await self._write(rest, more=False)
        return await self._fail(ending.failure)

    async def _fail(self, failure: Failure) -> None:
        told = self._call.head.headers if self._call.head else {}
        status, code = status_of(failure), code_of(failure)
        message = told.get(ERROR_DETAIL, failure.message)
        if self._pings and not self._has_started and self._dialect.is_told_in_stream(code):
            await self._open_stream(self._pings)
        if self._has_started:
            return await self._write(self._dialect.error_frame(status, message, code), more=False)
        headers = {"content-type": "application/json"}
        if "retry-after" in told:
            headers["retry-after"] = told["retry-after"]
        await self._start(Head(status, headers))
        document = self._dialect.error(status, message, code)
        return await self._write(json.dumps(document).encode(), more=False)

    async def _open_stream(self, pings: Pings) -> None:
        await self._start(Head(200, {"content-type": self._dialect.media_type}))
        await self._write(pings.opening(), more=True)

    def _fitted(self, data: bytes) -> bytes:
        return self._pings.fitted(data) if self._pings else data

    async def _write(self, data: bytes, *, more: bool) -> None:
        if not self._has_started:
            assert self._call.head
            await self._start(self._call.head)
        self._last_write = time.monotonic()
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def _start(self, head: Head) -> None:
        self._has_started = True
        own = {"x-shunter-call": self._call.lane.scope, "x-accel-buffering": "no"}
        raw = [(name.encode(), value.encode()) for name, value in (head.headers | own).items()]
        await self._send({"type": "http.response.start", "status": head.status, "headers": raw})
