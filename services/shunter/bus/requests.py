"""The log's two frequent requests, with their replies on one inbox.

nats-py has no call for a batched direct get, and its `publish` does more work for each message.
"""

import asyncio
from dataclasses import dataclass, field
from itertools import count

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from nats.js.errors import APIError
from pydantic_core import from_json, to_json

from shunter_schemas import Json

from .connection import REQUEST_TIMEOUT


@dataclass(slots=True)
class _Request:
    end: asyncio.Future[Msg]
    """The reply that is no stored message."""
    stored: list[Msg] = field(default_factory=list)


class StreamRequests:
    """Sends each request once. An outage raises the same errors as in nats-py."""

    def __init__(self, nc: Client, stream: str) -> None:
        self._nc = nc
        self._direct_get = f"$JS.API.DIRECT.GET.{stream}"
        self._inbox: str | None = None
        self._subscribing = asyncio.Lock()
        self._open: dict[str, _Request] = {}
        self._numbers = count()

    async def publish(self, subject: str, payload: bytes, headers: dict[str, str]) -> int:
        """The sequence that the message is stored at."""
        reply = (await self._ask(subject, payload, headers)).end.result()
        if not reply.data:
            raise NoRespondersError
        if "error" in (ack := from_json(reply.data)):
            raise APIError.from_error(ack["error"])
        return int(ack["seq"])

    async def get(self, query: Json) -> tuple[list[Msg], int]:
        """The messages of one batch, and how many more there are."""
        request = await self._ask(self._direct_get, to_json(query), None)
        status = request.end.result().headers or {}
        if status.get("Status") not in ("204", "404", "413"):  # 413: too many subjects match.
            raise NoRespondersError
        return request.stored, int(status.get("Nats-Num-Pending", 0))

    async def _ask(self, subject: str, payload: bytes, headers: dict[str, str] | None) -> _Request:
        reply = f"{self._inbox or await self._subscribe()}.{next(self._numbers)}"
        self._open[reply] = request = _Request(asyncio.get_running_loop().create_future())
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                await self._nc.publish(subject, payload, reply, headers)
                await request.end
        finally:
            del self._open[reply]
        return request

    async def _subscribe(self) -> str:
        async with self._subscribing:
            if self._inbox is None:
                inbox = self._nc.new_inbox()
                # Past a limit, messages would be dropped from the middle of a batch.
                await self._nc.subscribe(
                    f"{inbox}.*", cb=self._receive, pending_msgs_limit=0, pending_bytes_limit=0
                )
                self._inbox = inbox
        return self._inbox

    async def _receive(self, message: Msg) -> None:
        if (request := self._open.get(message.subject)) and not request.end.done():
            if message.headers and "Nats-Sequence" in message.headers:
                request.stored.append(message)
            else:
                request.end.set_result(message)
