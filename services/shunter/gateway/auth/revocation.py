"""Ends a streamed response whose key has been revoked since it began."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Validity:
    """A credential's validity. All its streams share one, and so one check a second."""

    def __init__(self, look: Callable[[], Awaitable[object]], seconds: float) -> None:
        self._seconds = seconds
        self._look = look
        self._lock = asyncio.Lock()
        self._valid, self._at = True, time.monotonic()

    def confirm(self) -> None:
        self._valid, self._at = True, time.monotonic()

    async def holds(self) -> bool:
        # While one stream looks, the others go by the last answer.
        due = time.monotonic() - self._at >= self._seconds
        if due and self._valid and not self._lock.locked():
            async with self._lock:
                self._valid, self._at = bool(await self._look()), time.monotonic()
        return self._valid


def watch(request: Request, credential: str, look: Callable[[], Awaitable[object]]) -> None:
    """The credential has just been found valid. Have the response end when `look` says it isn't."""
    known: WeakValueDictionary[str, Validity] = request.app.state.validities
    seconds = request.app.state.link.config.tuning.revocation_check
    request.state.validity = known.setdefault(credential, Validity(look, seconds))
    request.state.validity.confirm()


class EndRevokedStreams:
    """Asks before a chunk goes out, which may be a ping."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        ended = False

        async def send_if_valid(message: Message) -> None:
            nonlocal ended
            validity = message.get("more_body") and scope.get("state", {}).get("validity")
            if ended:
                return
            if not validity or await validity.holds():
                await send(message)
            elif not ended:  # The server then tells the route that its caller has gone.
                ended = True
                await send({"type": "http.response.body"})

        await self._app(scope, receive, send_if_valid)
