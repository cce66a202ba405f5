"""The outside calls that this gateway's callers wait for. The llm worker asks before it goes on."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from nats.aio.client import Client
from nats.aio.msg import Msg

from shunter.bus import subjects
from shunter.bus.subjects import LaneId


class Callers:
    def __init__(self) -> None:
        self.subject = subjects.callers(uuid.uuid4().hex)
        self._waiting: set[bytes] = set()

    async def serve(self, nc: Client) -> None:
        async def renew(request: Msg) -> None:
            await request.respond(b"waiting" if request.data in self._waiting else b"")

        await nc.subscribe(self.subject, cb=renew)

    @contextmanager
    def waiting_for(self, call: LaneId) -> Iterator[None]:
        self._waiting.add(key := call.filter.encode())
        try:
            yield
        finally:
            self._waiting.discard(key)
