"""The messages between an outside call's gateway and the llm worker, and the gateway's end.

An outside call dies with its caller, so its body and its reply travel by core NATS, and are never
stored. A gateway first offers a free call *directly* to the workers. A call that needs the log's
guarantees, or whose worker falls silent, goes *by the log*, like a task's. The gateway alone
decides which of the two holds, so two workers never both serve a call.

Each message is a line of JSON, and then any bytes that go with it.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Protocol

from cachetools import TTLCache
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic_core import from_json, to_json

from shunter_schemas import CancelGpuWork, Failure, LlmRequested, Model, Routing

from . import subjects
from .subjects import LaneId

ERROR_DETAIL = "x-shunter-detail"
"""The header of a refusal that carries a message for the caller which must not be in the log."""

# The first byte of a gateway's answer. An empty answer means that nobody waits for the call.
OK, BY_THE_LOG = b"+", b"-"
UPLOAD_GOES_ON = b">"

_ROOM_FOR_THE_LINE = 16 * 1024
_LARGEST_PIECE = 512 * 1024
_REMEMBERED_CALLS = 100_000


class Offer(Model):
    """A call that a gateway offers directly. Its request has no chat, which is in the body."""

    lane: LaneId
    """The caller's."""
    request: LlmRequested
    traceparent: str | None
    size: int
    """The bytes of its body."""
    routing: Routing | None = None
    """Set by a worker that passes the call on to the leader of its model's GPU."""


class Head(NamedTuple):
    status: int
    headers: dict[str, str]


class Ending(NamedTuple):
    """How a call has ended."""

    attempt: int
    failure: Failure | None


class Piece(NamedTuple):
    """A numbered part of a reply. The number shows when a piece is lost or repeated."""

    attempt: int
    number: int
    held: bool
    """Whether the gateway must hold the piece back until it knows that no other attempt follows."""
    head: Head | None
    ending: Ending | None
    """Set on the last piece of a direct call. Otherwise the log tells how a call has ended."""
    data: bytes


def piece_size(nc: Client) -> int:
    return min(nc.max_payload - _ROOM_FOR_THE_LINE, _LARGEST_PIECE)


def pack(line: object, data: bytes = b"") -> bytes:
    return b"\n".join((to_json(line), data))


def unpack(payload: bytes) -> tuple[bytes, bytes]:
    line, _, data = payload.partition(b"\n")
    return line, data


class WaitingCaller(Protocol):
    """The gateway's side of one call."""

    request_body: bytes
    is_direct: bool

    def heard_from_worker(self) -> None: ...

    def cancel_if_meant(self, asked: CancelGpuWork) -> bool: ...

    def use_the_log(self, *, is_recorded: bool) -> None:
        """`is_recorded`: the log may have the call's request already."""

    def begin(self, attempt: int) -> bool:
        """Whether the reply may start anew, with this attempt."""

    def uploaded(self, offset: int, size: int) -> bytes | None:
        """What has come so far of a file that the caller sends. None at its end."""

    def take(self, piece: Piece) -> int | None:
        """How many of the attempt's pieces have come. None if no more of them are wanted."""


class Callers:
    """The calls that one gateway's callers wait for."""

    def __init__(self, nc: Client, takeover_seconds: float) -> None:
        self.subject = subjects.callers(uuid.uuid4().hex)
        self._nc = nc
        self._waiting: dict[str, WaitingCaller] = {}
        # Their records may still be on the way to the log, and must not be taken for abandoned.
        self._just_ended = TTLCache[str, None](_REMEMBERED_CALLS, takeover_seconds, time.monotonic)

    def __len__(self) -> int:
        return len(self._waiting)

    async def serve(self) -> None:
        await self._nc.subscribe(self.subject, cb=self._answer)
        await self._nc.subscribe(f"{self.subject}.*", cb=self._note_that_nobody_took)
        await self._nc.subscribe(subjects.CANCEL_CALLS, cb=self._cancel)

    @contextmanager
    def waiting_for(self, id: str, caller: WaitingCaller) -> Iterator[None]:
        self._waiting[id] = caller
        try:
            yield
        finally:
            del self._waiting[id]
            if caller.is_direct:
                self._just_ended[id] = None

    def has_just_ended(self, id: str) -> bool:
        return id in self._just_ended

    async def offer(self, id: str, offer: Offer, body: bytes) -> None:
        """The worker fetches a body that is too large to go with the offer."""
        message = pack(offer, body if len(body) <= piece_size(self._nc) else b"")
        await self._nc.publish(subjects.DIRECT_CALLS, message, reply=f"{self.subject}.{id}")

    async def hang_up(self, id: str) -> None:
        """Tell the workers that a caller has gone.

        One that misses this learns it at its next renewal.
        """
        with suppress(errors.Error):
            await self._nc.publish(subjects.HUNG_UP, id.encode())

    async def _cancel(self, message: Msg) -> None:
        asked = CancelGpuWork.model_validate_json(message.data)
        count = sum(caller.cancel_if_meant(asked) for caller in self._waiting.values())
        await message.respond(str(count).encode())

    async def _note_that_nobody_took(self, message: Msg) -> None:
        """The server itself replies to an offer while no worker is subscribed."""
        if caller := self._waiting.get(message.subject.rpartition(".")[2]):
            caller.use_the_log(is_recorded=False)

    async def _answer(self, message: Msg) -> None:
        line, data = unpack(message.data)
        id, is_direct, *asked = from_json(line)
        caller = self._waiting.get(id)
        if asked == ["is_direct"]:
            runs_directly = caller.is_direct if caller else id in self._just_ended
            otherwise = BY_THE_LOG if caller else b""
            answer = OK if runs_directly else otherwise
        elif caller is None:
            answer = b""
        elif is_direct and not caller.is_direct:
            answer = BY_THE_LOG
        else:
            caller.heard_from_worker()
            answer = _answer(caller, asked, data)
        if message.reply:
            await self._nc.publish(message.reply, answer)


def _answer(caller: WaitingCaller, asked: list[Any], data: bytes) -> bytes:
    match asked:
        case ["piece", attempt, number, held, head, ending]:
            if ending:
                ending = Ending(ending[0], ending[1] and Failure.model_validate(ending[1]))
            count = caller.take(Piece(attempt, number, held, head and Head(*head), ending, data))
            return b"" if count is None else OK + str(count).encode()
        case ["begin", attempt]:
            return OK if caller.begin(attempt) else b""
        case ["body", offset, size]:
            return OK + caller.request_body[offset : offset + size]
        case ["upload", offset, size]:
            more = caller.uploaded(offset, size)
            return OK if more is None else OK + UPLOAD_GOES_ON + more
        case ["use_the_log", is_recorded]:
            caller.use_the_log(is_recorded=is_recorded)
    return OK
