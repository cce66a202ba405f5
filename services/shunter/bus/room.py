"""How full the log is, and what stops at which level, so that accepted work can always end."""

import asyncio
import math
import time
from functools import partial

from nats.js import JetStreamContext

from shunter.base.errors import StorageFull
from shunter.config.root import Config

from . import streams, subjects
from .connection import retry_on_outage

TIGHT = 0.65
"""The share of the log from which whatever has ended leaves it at once."""
ACCEPTING = 0.8
"""The share from which new tasks and outside calls are refused."""
STARTING = 0.9
"""Tasks start only while all that run could end below this."""
FULL = 0.95
"""The share from which no effect begins. The rest is for cancels, answers and closing events."""

_FRESH_SECONDS = 1
_SHARE_BETWEEN_LOOKS = 0.01


class Room:
    """The log's size counts its large bodies too."""

    def __init__(self, js: JetStreamContext, config: Config) -> None:
        self.limit = int(config.log_max_gb * streams.GB)
        self._js = js
        self._max_gb = config.log_max_gb
        self._used = self._unmeasured = 0
        self._measured = -math.inf
        self._full_since: float | None = None
        self._lock = asyncio.Lock()

    async def used(self, max_age: float = _FRESH_SECONDS) -> int:
        """The bytes that the log holds, as measured at most `max_age` seconds ago."""
        asked = time.monotonic()
        async with self._lock:
            if self._measured < asked - max_age:
                self._used = await self._bytes_in(subjects.LOG)
                self._used += await self._bytes_in(f"OBJ_{streams.BODIES}")
                self._measured, full = time.monotonic(), self._used >= self.limit * FULL
                self._full_since = (self._full_since or self._measured) if full else None
        return self._used

    async def share(self) -> float:
        return await self.used() / self.limit

    async def check(self, size: int) -> None:
        """Refuse a request of `size` bytes unless what was admitted has room to finish."""
        self._unmeasured += size
        if self._unmeasured > self.limit * _SHARE_BETWEEN_LOOKS:
            self._unmeasured = 0
            await self.used(max_age=0)
        if await self.share() >= ACCEPTING:
            raise StorageFull(
                f"The log is {ACCEPTING:.0%} full, of its limit of {self._max_gb:g} GB. "
                "Try again when some tasks have ended, or raise log_max_gb.",
            )

    async def seconds_full(self) -> float | None:
        """How long the log has been full, or None if it is not."""
        await self.used()
        return self._full_since and time.monotonic() - self._full_since

    async def _bytes_in(self, stream: str) -> int:
        return (await retry_on_outage(partial(self._js.stream_info, stream))).state.bytes
