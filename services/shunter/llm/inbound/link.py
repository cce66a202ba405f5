"""The worker's end of an outside call: it fetches the body, and sends the reply to the gateway."""

import asyncio
import time
from collections.abc import AsyncIterator, Container
from contextlib import suppress

from nats import errors
from nats.aio.client import Client
from pydantic_core import from_json

from shunter.bus.callers import (
    BY_THE_LOG,
    OK,
    UPLOAD_GOES_ON,
    Ending,
    Head,
    Piece,
    pack,
    piece_size,
)
from shunter_schemas import Json, OutsideCall

_WINDOW_BYTES = 1024 * 1024
"""The bytes of a reply that are sent before the gateway has to confirm them."""
_PAUSE = 0.25
_UPLOAD_POLL = 0.005


class CallerGone(Exception):
    """Nobody waits for the reply any more."""


class TakenOver(Exception):
    """The gateway has given up on this worker, and has sent the call by the log."""


class CallerLink:
    """Every method raises CallerGone, and on a direct link also TakenOver.

    A gateway that is silent gets `seconds` to come back, as it does after an outage of NATS.
    """

    def __init__(
        self,
        nc: Client,
        call: OutsideCall,
        seconds: float,
        hung_up: Container[str],
        *,
        direct: bool = False,
        body: bytes = b"",
    ) -> None:
        """`hung_up` has the ids of the calls whose gateways have said that the caller is gone."""
        self.direct = direct
        self._nc = nc
        self._call = call
        self._seconds = seconds
        self._hung_up = hung_up
        self._size = piece_size(nc)
        self._body: Json | None = from_json(body) if body else None
        self._attempt = 0
        self._pieces = 0
        self._unconfirmed: list[Piece] = []
        self._unconfirmed_bytes = 0
        self._last: Piece | None = None
        """A held piece of a direct call, which waits to go with the ending."""

    async def body(self) -> Json:
        if self._body is None:
            fetched = bytearray()
            while True:
                more = await self._ask("body", len(fetched), self._size)
                fetched += more
                if len(more) < self._size:
                    break
            self._body = from_json(fetched)
        assert self._body is not None
        return self._body

    async def upload(self, poll_seconds: float = _UPLOAD_POLL) -> AsyncIterator[bytes]:
        offset = 0
        while answer := await self._ask("upload", offset, self._size):
            if more := answer.removeprefix(UPLOAD_GOES_ON):
                offset += len(more)
                yield more
            else:
                await asyncio.sleep(poll_seconds)

    async def begin(self, attempt: int, *, has_waited: bool) -> None:
        """Start the reply anew. A call that has only just come needs no word from its gateway."""
        if has_waited or self._attempt or not self.direct:
            await self._ask("begin", attempt)
        self._attempt, self._pieces, self._last = attempt, 0, None
        self._unconfirmed, self._unconfirmed_bytes = [], 0

    async def send(self, data: bytes, head: Head | None, *, held: bool) -> None:
        """Send a part of the reply. For a call by the log, a held part is confirmed on return."""
        if self._call.id in self._hung_up:
            raise CallerGone
        for start in range(0, len(data) or 1, self._size):
            if self._last:
                await self._publish(self._last)
            self._last = self._next_piece(data[start : start + self._size], head, held=held)
        assert self._last
        if held and self.direct:
            return
        last, self._last = self._last, None
        await self._publish(last)
        if held:
            await self._confirm()

    async def finish(self, ending: Ending) -> None:
        last = self._last or self._next_piece(b"", None, held=True)
        self._unconfirmed.append(last._replace(ending=ending))
        await self._confirm()

    async def renew(self) -> None:
        """Renew the call's lease, and make up for any pieces that were lost."""
        if self._unconfirmed:
            await self._confirm()
        else:
            await self._ask("renew")

    async def use_the_log(self, *, is_recorded: bool) -> None:
        with suppress(TakenOver):
            await self._ask("use_the_log", is_recorded)

    async def is_served_directly(self) -> bool:
        return await self._request(self._message("is_direct")) == OK

    def _next_piece(self, data: bytes, head: Head | None, *, held: bool) -> Piece:
        self._pieces += 1
        return Piece(self._attempt, self._pieces - 1, held, head, None, data)

    async def _publish(self, piece: Piece) -> None:
        self._unconfirmed.append(piece)
        self._unconfirmed_bytes += len(piece.data)
        with suppress(errors.Error):  # Then it is sent again, like one that was lost.
            await self._nc.publish(self._call.gateway, self._piece_message(piece))
        if self._unconfirmed_bytes > _WINDOW_BYTES:
            await self._confirm()

    async def _confirm(self) -> None:
        """Send the last piece as a request, and then those that the answer shows to be missing."""
        pieces = self._unconfirmed
        piece = pieces[-1] if pieces else None
        while piece:
            received = int(self._checked(await self._request(self._piece_message(piece))))
            pieces[:] = [each for each in pieces if each.number >= received]
            piece = pieces[0] if pieces else None
        self._unconfirmed_bytes = 0

    def _piece_message(self, piece: Piece) -> bytes:
        return self._message("piece", *piece[:-1], data=piece.data)

    def _message(self, *line: object, data: bytes = b"") -> bytes:
        return pack([self._call.id, self.direct, *line], data)

    async def _ask(self, *line: object) -> bytes:
        return self._checked(await self._request(self._message(*line)))

    def _checked(self, answer: bytes) -> bytes:
        if answer == BY_THE_LOG:
            raise TakenOver
        return answer[len(OK) :]

    async def _request(self, message: bytes) -> bytes:
        silence, patience = 0.0, self._seconds / 4
        while silence < self._seconds:
            began = time.monotonic()
            with suppress(errors.Error, TimeoutError):
                answer = await self._nc.request(self._call.gateway, message, patience)
                if not answer.data:
                    break
                return answer.data
            # A stall of this process is not the gateway's silence, nor is an outage of NATS.
            waited = min(time.monotonic() - began, patience) + _PAUSE
            silence = silence + waited if self._nc.is_connected else 0
            await asyncio.sleep(_PAUSE)
        raise CallerGone
