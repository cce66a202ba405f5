"""Small shared state in NATS KV: read from the leader, and changed by compare-and-set."""

import math
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nats.aio.client import Client
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from shunter.base.coalescing import Coalescer

from .bucket_cache import BucketCache
from .connection import CONFLICTS, retry_on_outage


class KvEntry(NamedTuple):
    key: str
    revision: int
    """The key's latest revision, or 0 if it has never had a value."""
    value: bytes
    """The key's value, which is empty if it has none now."""


_CACHES: WeakKeyDictionary[JetStreamContext, dict[str, BucketCache[KvEntry]]] = WeakKeyDictionary()


async def keep_in_memory(nc: Client, js: JetStreamContext, *names: str) -> None:
    """Start to watch these buckets, so that `Bucket.cached` can save most of their reads."""
    for name in names:
        cache = BucketCache[KvEntry](nc)
        await cache.watch(name)
        _CACHES.setdefault(js, {})[name] = cache


class Bucket:
    """nats-py's own KV reads may come from a replica that lags. These wait out an outage."""

    def __init__(self, js: JetStreamContext, name: str) -> None:
        self._js = js
        self._stream = f"KV_{name}"
        self._prefix = f"$KV.{name}."
        self._reads = Coalescer[KvEntry]()
        self._cache = _CACHES.get(js, {}).get(name)

    async def get(self, key: str) -> KvEntry:
        return await self._reads.get(key, partial(self._get, key))

    async def cached(self, key: str) -> KvEntry:
        """Read a key, from memory if possible.

        A change of its value must start from `get` instead.
        """
        if self._cache is None:
            return await self.get(key)
        return await self._cache.get(key, partial(self.get, key))

    async def _get(self, key: str) -> KvEntry:
        try:
            get = partial(self._js.get_last_msg, self._stream, self._prefix + key)
            return self._stored(await retry_on_outage(get))
        except NotFoundError:
            return KvEntry(key, 0, b"")

    async def changes(self, pattern: str, after: int = 0) -> list[KvEntry]:
        """The matching keys that were written after this revision, oldest first."""
        return [entry async for entry in self._after(pattern, after)]

    async def newest(self, pattern: str, count: int, before: int | None = None) -> list[KvEntry]:
        """The keys that have a value and were written last before this revision, newest first.

        NATS reads only forwards. So this goes back by windows, and narrows one that is too dense.
        """
        state = (await retry_on_outage(partial(self._js.stream_info, self._stream))).state
        end, width = min(before or math.inf, state.last_seq + 1), 2 * count
        found: dict[str, KvEntry] = {}
        while len(found) < count and end > max(state.first_seq, 1):
            start, window = int(max(end - width, 1)), list[KvEntry]()
            async for entry in self._after(pattern, start - 1):
                if entry.revision >= end or len(window) > 2 * count:
                    break
                window.append(entry)
            if len(window) > 2 * count:
                width //= 2
                continue
            found |= {e.key: e for e in reversed(window) if e.value and e.key not in found}
            end, width = start, width * 2
        return [*found.values()][:count]

    async def _after(self, pattern: str, revision: int) -> AsyncIterator[KvEntry]:
        while True:
            get = partial(self._js.get_msg, self._stream, revision + 1, self._prefix + pattern)
            try:
                entry = self._stored(await retry_on_outage(partial(get, next=True)))
            except NotFoundError:
                return
            revision = entry.revision
            yield entry

    async def replace(self, old: KvEntry, value: bytes) -> bool:
        """Write, unless the key has changed since it was read. An empty value deletes."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(old.revision)}
        if not value:
            headers["KV-Operation"] = "DEL"
        try:
            await retry_on_outage(
                lambda: self._js.publish(self._prefix + old.key, value, headers=headers)
            )
        except APIError as error:
            if error.err_code not in CONFLICTS:
                raise
            return False
        return True

    async def purge(self, pattern: str, before: int | None) -> None:
        """Remove the matching keys that were written before this revision, leaving no trace."""
        await retry_on_outage(
            lambda: self._js.purge_stream(self._stream, before, self._prefix + pattern)
        )

    def _stored(self, message: api.RawStreamMsg) -> KvEntry:
        assert message.subject
        assert message.seq
        return KvEntry(message.subject.removeprefix(self._prefix), message.seq, message.data or b"")
