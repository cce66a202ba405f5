"""Keeps the results of reads in Redis. While Redis is down, every read goes to its tool."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress

from redis import RedisError
from redis.asyncio import Redis

from shunter.base.cancellation import stop

from ..base import Result

_LARGEST = 1_000_000
_RETRY_SECONDS = 0.25


class Cache:
    """A result is filed under its source's current epoch, and any change ends that epoch."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._stale: set[str] = set()
        """The sources whose epoch could not be ended yet."""
        self._retrying: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._retrying:
            await stop(self._retrying)
        await self._redis.aclose()

    async def read(
        self, source: str, call: object, seconds: int, send: Callable[[], Awaitable[Result]]
    ) -> Result:
        key = None
        with suppress(RedisError):
            await self._end_stale_epochs()
            fresh = uuid.uuid4().hex.encode()
            epoch = await self._redis.set(_epoch_key(source), fresh, nx=True, get=True) or fresh
            asked = json.dumps([str(epoch), call], sort_keys=True)
            key = f"shunter:tool-result:{hashlib.sha256(asked.encode()).hexdigest()}"
            if kept := await self._redis.get(key):
                return Result.model_validate_json(kept).model_copy(update={"cached": True})
        result = await send()
        if key and len(result.text) <= _LARGEST:
            with suppress(RedisError):
                await self._redis.set(key, result.model_dump_json(), ex=seconds)
        return result

    async def change(self, source: str, sending: Awaitable[Result]) -> Result:
        # Before, in case this worker dies; and after, for what was read meanwhile.
        await self._end_epoch(source)
        try:
            return await sending
        finally:
            await self._end_epoch(source)

    async def _end_epoch(self, source: str) -> None:
        self._stale.add(source)
        with suppress(RedisError):
            await self._end_stale_epochs()
        if self._stale and (self._retrying is None or self._retrying.done()):
            self._retrying = asyncio.create_task(self._retry())

    async def _end_stale_epochs(self) -> None:
        for source in list(self._stale):
            await self._redis.delete(_epoch_key(source))
            self._stale.discard(source)

    async def _retry(self) -> None:
        """Other executors read from the same cache, and don't know of the change."""
        while self._stale:
            await asyncio.sleep(_RETRY_SECONDS)
            with suppress(RedisError):
                await self._end_stale_epochs()


def _epoch_key(source: str) -> str:
    return f"shunter:tool-epoch:{source}"
