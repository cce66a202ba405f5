"""Small shared state in NATS KV: read from the leader, and changed by compare-and-set."""

from functools import partial
from typing import NamedTuple

from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from .connection import CONFLICTS, retry_on_outage


class KvEntry(NamedTuple):
    key: str
    revision: int
    """0 if the key has never had a value."""
    value: bytes
    """Empty if it has none now."""


class Bucket:
    """nats-py's own KV reads may come from a replica that lags. These wait out an outage."""

    def __init__(self, js: JetStreamContext, name: str) -> None:
        self._js = js
        self._stream = f"KV_{name}"
        self._prefix = f"$KV.{name}."

    async def get(self, key: str) -> KvEntry:
        try:
            get = partial(self._js.get_last_msg, self._stream, self._prefix + key)
            return self._stored(await retry_on_outage(get))
        except NotFoundError:
            return KvEntry(key, 0, b"")

    async def changes(self, pattern: str, after: int = 0) -> list[KvEntry]:
        """The matching keys that were written after this revision, oldest first."""
        found: list[KvEntry] = []
        while True:
            get = partial(self._js.get_msg, self._stream, after + 1, self._prefix + pattern)
            try:
                found.append(self._stored(await retry_on_outage(partial(get, next=True))))
            except NotFoundError:
                return found
            after = found[-1].revision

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
