"""A request's body that is too large to hold, on its way from the caller to the llm worker."""

import asyncio

from starlette.types import Receive

_MOST_HELD = 4 * 1024 * 1024


class Upload:
    """A request's body that is read once, as it comes.

    The caller is slowed to the reader's pace.
    """

    def __init__(self) -> None:
        self._held = bytearray()
        self._start = 0
        """The offset of the first byte that is held."""
        self._ended = False
        self._taken = asyncio.Event()

    async def fill_from(self, receive: Receive) -> bool:
        """Whether the caller has sent all of it."""
        while not self._ended:
            while len(self._held) > _MOST_HELD:
                self._taken.clear()
                await self._taken.wait()
            message = await receive()
            if message["type"] == "http.disconnect":
                return False
            self._held += message.get("body", b"")
            self._ended = not message.get("more_body")
        return True

    def close(self) -> None:
        self._ended = True

    def read(self, offset: int, size: int) -> bytes | None:
        """What has come from this offset on, and None at the end. Earlier bytes are dropped."""
        if offset < self._start:  # A second attempt. The server refuses a file that is not whole.
            return None
        del self._held[: offset - self._start]
        self._start = offset
        self._taken.set()
        return None if self._ended and not self._held else bytes(self._held[:size])
