"""Sends an attempt's reply to its gateway."""

import asyncio
import re
from dataclasses import dataclass

from shunter.bus.callers import ERROR_DETAIL, Head
from shunter.protocols.api import Api
from shunter_schemas import Json, LlmRequested

from ..calls.gates import GpuSlot
from ..catalog.models import Model
from ..faults import Fault
from .link import CallerGone, CallerLink, TakenOver

_MOST_UNSENT = 256 * 1024


class Responder:
    """What has gone to the caller can't be taken back, so a call that may be preempted is held.

    The end of every reply is held too. A caller who had it would hang up, or call again, before
    the call's cost is booked.
    """

    def __init__(self, link: CallerLink, slot: GpuSlot, *, textless: bool) -> None:
        self._textless = textless
        self.holding = bool(slot.ticket and slot.ticket.preemptible)
        self._link = link
        self._head: Head | None = None
        self._held: list[bytes] = []
        self._unsent = bytearray()
        self._sending: asyncio.Task[Exception | None] | None = None

    def start(self, status: int, media_type: str, ignored: list[str]) -> None:
        headers = {"content-type": media_type}
        if ignored:  # The names are the caller's own text.
            names = (re.sub(r"[^\w.-]", "?", name, flags=re.ASCII) for name in ignored)
            headers["x-shunter-ignored"] = ", ".join(names)
        self._head = Head(status, headers)

    async def write(self, data: bytes) -> None:
        """All that is written before the model is next waited for goes as one piece."""
        if self.holding:
            self._held.append(data)
        elif data:
            self._unsent += data
            if self._sending and (self._sending.done() or len(self._unsent) > _MOST_UNSENT):
                await self._wait_for_sending()
            if self._sending is None:
                self._sending = asyncio.create_task(self._send_unsent())

    async def end(self, data: bytes = b"") -> None:
        await self._wait_for_sending()
        await self._link.send(b"".join([*self._held, data]), self._head, held=True)

    async def _send_unsent(self) -> Exception | None:
        try:
            while self._unsent:
                data, self._unsent = bytes(self._unsent), bytearray()
                await self._link.send(data, self._head, held=False)
        except (CallerGone, TakenOver) as error:
            return error
        return None

    async def _wait_for_sending(self) -> None:
        sending, self._sending = self._sending, None
        if sending and (error := await sending):
            raise error

    async def refuse(
        self, fault: Fault, status: int = 502, media_type: str = "", body: bytes = b""
    ) -> None:
        """Send the caller an error. Without a body, the gateway words it."""
        await self._wait_for_sending()
        headers = {"content-type": media_type} if body else {}
        headers |= {"retry-after": f"{fault.wait:g}"} if fault.wait else {}
        if self._textless and not body:
            headers[ERROR_DETAIL] = fault.failure.message[:500]
        if headers:
            await self._link.send(body, Head(status, headers), held=True)


@dataclass(frozen=True)
class Call:
    """An outside call, about to be made."""

    request: LlmRequested
    api: Api
    body: Json
    id: str
    model: Model
    slot: GpuSlot
    responder: Responder
    patience: float
    """How many times its `timeout` the model has for its first token."""
    may_be_cut: bool
    """Whether Ollama may drop what doesn't fit its context."""
    link: CallerLink

    @property
    def streams(self) -> bool:
        return self.api.dialect.streams(self.body)
