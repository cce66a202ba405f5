"""Fetches messages with a standing pull that never asks for more than can be started.

FastStream's pull subscribers cost several times the CPU per message, and their prefetched
messages wait without heartbeats, so that a second replica would get them too.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

# A pull that a frozen or dead replica left behind takes messages for this long at most.
_EXPIRES = 2.0
_GRACE = 1.5


class PullBroken(Exception):
    """The consumer is gone, or its server is."""


class Pull:
    def __init__(self, nc: Client, stream: str, consumer: str, take: Callable[[Msg], None]) -> None:
        self._nc = nc
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._take = take
        self._wanted = 0
        self._status: str | None = None
        self._ended = asyncio.Event()

    async def __aenter__(self) -> "Pull":
        self._inbox = await self._nc.subscribe(self._nc.new_inbox(), cb=self._receive)
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(errors.Error, TimeoutError):
            async with asyncio.timeout(_GRACE):
                # Draining still takes what is on its way.
                await (self._inbox.drain() if self._nc.is_connected else self._inbox.unsubscribe())

    async def fetch(self, count: int) -> None:
        """Pass up to `count` messages to `take`, each as it comes."""
        self._wanted, self._status = count, None
        self._ended.clear()
        if not self._nc.is_connected:
            raise PullBroken("NATS is not connected")
        request = json.dumps({"batch": count, "expires": int(_EXPIRES * 1e9)}).encode()
        await self._nc.publish(self._subject, request, reply=self._inbox.subject)
        try:
            async with asyncio.timeout(_EXPIRES + _GRACE):
                await self._ended.wait()
        except TimeoutError:
            raise PullBroken("the server did not answer") from None
        if self._status:
            raise PullBroken(self._status)

    async def _receive(self, message: Msg) -> None:
        if message.reply:
            self._take(message)
            self._wanted -= 1
            if self._wanted <= 0:
                self._ended.set()
            return
        status = message.headers or {}
        if status.get("Status") != "408":  # 408: the pull expired, as an idle one does.
            self._status = " ".join(status.values())
        self._ended.set()
