"""The scopes that have left the log, or are about to. Their lanes look new, and must stay empty.

NATS keeps every subject in memory, so the scopes share a bounded number of keys, as digests.
"""

import hashlib

from nats.js import JetStreamContext

from . import streams
from .buckets import Bucket


class Retired(Exception):
    """The message is of a scope that has left the log."""


class RetiredScopes:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.RETIRED)

    async def has(self, client: str, scope: str) -> bool:
        key, digest = _place(client, scope)
        return digest in (await self._bucket.get(key)).value.split()

    async def add(self, client: str, scope: str) -> None:
        key, digest = _place(client, scope)
        while digest not in (stored := await self._bucket.get(key)).value.split():
            if await self._bucket.replace(stored, stored.value + digest + b"\n"):
                return


def _place(client: str, scope: str) -> tuple[str, bytes]:
    digest = hashlib.sha256(f"{client}/{scope}".encode()).hexdigest()
    return digest[:4], digest[4:28].encode()
