"""Ends a streamed response whose key has been revoked since it began."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

RECHECK_SECONDS = 1.0


class EndRevokedStreams:
    """Asks the request's `state.still_valid` before a chunk goes out, which may be a ping."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked, valid, ended = time.monotonic(), True, False

        async def send_if_valid(message: Message) -> None:
            nonlocal checked, valid, ended
            still_valid = scope.get("state", {}).get("still_valid")
            due = time.monotonic() - checked >= RECHECK_SECONDS
            if still_valid and message.get("more_body") and due and valid:
                valid, checked = bool(await still_valid()) and valid, time.monotonic()
            if valid:
                await send(message)
            elif not ended:  # The server then tells the route that its caller has gone.
                ended = True
                await send({"type": "http.response.body"})

        await self._app(scope, receive, send_if_valid)
