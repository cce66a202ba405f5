"""The link between an outside call's gateway and the llm worker.

An outside call dies with its caller, so its body and its reply are never stored. The worker asks
for the one and hands over the other, in plain requests. Each answer also renews the call's lease:
a gateway that has been killed is noticed before the next call is paid for.
"""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Protocol

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from . import subjects
from .subjects import LaneId

ERROR_DETAIL = "x-shunter-detail"
"""In a refusal's head: a message for the caller that must not be in the log."""

_HEADER = "Shunter-Call"
_WAITING = b"+"
_GOES_ON = b">"
_ROOM_FOR_HEADERS = 8192
_PAUSE = 0.25
_UPLOAD_POLL = 0.005


class CallerGone(Exception):
    """Nobody waits for the reply any more."""


class Head(NamedTuple):
    status: int
    headers: dict[str, str]


class Piece(NamedTuple):
    """Some bytes of a reply. A request that is repeated brings the same piece again."""

    attempt: int
    offset: int
    held: bool
    """It is not to be sent on until the attempt is known to be the call's last."""
    head: Head | None
    data: bytes


class Waiting(Protocol):
    """The gateway's side of one call."""

    request_body: bytes

    def begin(self, attempt: int) -> bool:
        """Whether the reply may start anew, with this attempt."""

    def uploaded(self, offset: int, size: int) -> bytes | None:
        """What has come so far of a file that the caller sends. None at its end."""

    def take(self, piece: Piece) -> bool:
        """Whether more is wanted."""


class Callers:
    """The calls that one gateway's callers wait for."""

    def __init__(self) -> None:
        self.subject = subjects.callers(uuid.uuid4().hex)
        self._waiting: dict[str, Waiting] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    async def serve(self, nc: Client) -> None:
        async def answer(request: Msg) -> None:
            call, *asked = json.loads((request.headers or {})[_HEADER])
            waiting = self._waiting.get(call)
            await nc.publish(
                request.reply, _answer(waiting, asked, request.data) if waiting else b""
            )

        await nc.subscribe(self.subject, cb=answer)

    @contextmanager
    def waiting_for(self, call: LaneId, waiting: Waiting) -> Iterator[None]:
        self._waiting[call.filter] = waiting
        try:
            yield
        finally:
            del self._waiting[call.filter]


def _answer(waiting: Waiting, asked: list[object], data: bytes) -> bytes:
    match asked:
        case ["body", int(attempt), int(offset), int(size)]:
            wanted = waiting.request_body[offset : offset + size]
            return _WAITING + wanted if waiting.begin(attempt) else b""
        case ["upload", int(offset), int(size)]:
            more = waiting.uploaded(offset, size)
            return _WAITING if more is None else _WAITING + _GOES_ON + more
        case ["reply", int(attempt), int(offset), bool(held), list() | None as head]:
            piece = Piece(attempt, offset, held, Head(*head) if head else None, data)
            return _WAITING * waiting.take(piece)
    return _WAITING


class CallerLink:
    """The worker's side of one attempt. Every method raises CallerGone.

    A gateway that is silent gets `seconds` to come back, as it does after an outage of NATS.
    """

    def __init__(
        self, nc: Client, subject: str, call: LaneId, attempt: int, seconds: float
    ) -> None:
        self._nc = nc
        self._subject = subject
        self._call = call.filter
        self._attempt = attempt
        self._seconds = seconds
        self._size = min(nc.max_payload - _ROOM_FOR_HEADERS, 512 * 1024)
        self._sent = 0

    async def renew(self) -> None:
        await self._ask(b"", "renew")

    async def body(self) -> bytes:
        body = bytearray()
        while True:
            body += (more := await self._ask(b"", "body", self._attempt, len(body), self._size))
            if len(more) < self._size:
                return bytes(body)

    async def upload(self) -> AsyncIterator[bytes]:
        offset = 0
        while answer := await self._ask(b"", "upload", offset, self._size):
            if more := answer.removeprefix(_GOES_ON):
                offset += len(more)
                yield more
            else:
                await asyncio.sleep(_UPLOAD_POLL)

    async def send(self, data: bytes, head: Head | None, *, held: bool) -> None:
        for start in range(0, len(data) or 1, self._size):
            piece = data[start : start + self._size]
            await self._ask(piece, "reply", self._attempt, self._sent, held, head)
            self._sent += len(piece)

    async def _ask(self, data: bytes, *what: object) -> bytes:
        nc, headers = self._nc, {_HEADER: json.dumps([self._call, *what])}
        silence, patience = 0.0, self._seconds / 4
        while silence < self._seconds:
            began = time.monotonic()
            with suppress(errors.Error, TimeoutError):
                answer = await nc.request(self._subject, data, patience, headers=headers)
                if not answer.data:
                    break
                return answer.data[len(_WAITING) :]
            # A stall of this process is not the gateway's silence, nor is an outage of NATS.
            waited = min(time.monotonic() - began, patience) + _PAUSE
            silence = silence + waited if nc.is_connected else 0
            await asyncio.sleep(_PAUSE)
        raise CallerGone
