"""Keeps the values of the KV buckets that every request reads, and that seldom change.

A plain subscription hears of each write before its writer does, so a reader that acts on anybody's
confirmed write gets the new value. For a while after that, all reads go to the server.
"""

import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from cachetools import TTLCache
from nats.aio.client import Client
from nats.aio.msg import Msg

from .connection import REQUEST_TIMEOUT

T = TypeVar("T")

_KEPT_SECONDS = 1
"""The longest that a value is kept. It bounds the harm if word of a write is lost."""
_MOST_KEYS = 4096


class BucketCache(Generic[T]):
    def __init__(self, nc: Client) -> None:
        self._nc = nc
        self._values = TTLCache[str, T](_MOST_KEYS, _KEPT_SECONDS, time.monotonic)
        self._settled_at = 0.0
        """The time by which the latest write has been stored, or has failed."""

    async def watch(self, bucket: str) -> None:
        await self._nc.subscribe(f"$KV.{bucket}.>", cb=self._hear)

    def forget(self) -> None:
        self._values.clear()
        self._settled_at = time.monotonic() + REQUEST_TIMEOUT

    async def get(self, key: str, read: Callable[[], Awaitable[T]]) -> T:
        value = self._values.get(key) if self._nc.is_connected else None
        if value is None:
            asked = time.monotonic()
            value = await read()
            if asked > self._settled_at:
                self._values[key] = value
        return value

    async def _hear(self, write: Msg) -> None:
        self.forget()
