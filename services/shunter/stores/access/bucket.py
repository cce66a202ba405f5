"""The KV bucket of clients, keys and projects. No other module writes to it."""

from collections.abc import Callable

from nats.js import JetStreamContext

from shunter.bus import streams
from shunter.bus.buckets import Bucket, KvEntry


class AccessBucket:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.ACCESS)

    async def get(self, key: str) -> bytes:
        """The key's value, which is empty if it has none."""
        return (await self._bucket.cached(key)).value

    async def changes(self, pattern: str, after: int = 0) -> list[KvEntry]:
        return await self._bucket.changes(pattern, after)

    async def values(self, pattern: str) -> list[bytes]:
        """The latest value of each matching key, in the order of the keys."""
        latest = {entry.key: entry.value for entry in await self.changes(pattern)}
        return [latest[key] for key in sorted(latest)]

    async def update(self, key: str, change: Callable[[bytes], bytes]) -> bytes:
        """Store `change` of the key's value, and give the value that it has then.

        `change` runs again after a conflict, so it must leave its own result as it is.
        """
        while True:
            entry = await self._bucket.get(key)
            value = change(entry.value)
            if value == entry.value or await self._bucket.replace(entry, value):
                return value
