"""Models of any size in NATS KV. The value of a large one is its name in the object store."""

from typing import TypeVar

from shunter_schemas import Model

from . import streams
from .backup_hold import wait_for_backup
from .bodies import Bodies
from .buckets import Bucket, KvEntry
from .log import Log

M = TypeVar("M", bound=Model)

_ELSEWHERE = b"@"


class Documents:
    def __init__(self, log: Log, bucket: str) -> None:
        self._js = log.js
        self.bucket = Bucket(log.js, bucket)
        self._bodies = Bodies(log.nc, streams.BODIES)

    async def read(self, key: str, shape: type[M]) -> tuple[KvEntry, M | None]:
        stored = await self.bucket.get(key)
        return stored, await self.parse(stored, shape) if stored.value else None

    async def parse(self, stored: KvEntry, shape: type[M]) -> M:
        name = _name_in(stored.value)
        return shape.model_validate_json(await self._bodies.get(name) if name else stored.value)

    async def replace(self, old: KvEntry, document: Model | None) -> bool:
        """Write, unless the key has changed since it was read. None deletes."""
        value = document.model_dump_json().encode() if document else b""
        if not self._bodies.fits_inline(value):
            value = _ELSEWHERE + (await self._bodies.put(value, f"_kept/{old.key}")).encode()
        if replaced := await self.bucket.replace(old, value):
            await self._discard(old.value)
        elif (await self.bucket.get(old.key)).value != value:  # Else only the answer was lost.
            await self._discard(value)
        return replaced

    async def purge(self, pattern: str, before: int | None = None) -> None:
        """Remove the matching keys that were written before this revision."""
        for stored in await self.bucket.changes(pattern):
            if before is None or stored.revision < before:
                await self._discard(stored.value)
        await self.bucket.purge(pattern, before)

    async def _discard(self, value: bytes) -> None:
        if name := _name_in(value):
            await wait_for_backup(self._js)
            await self._bodies.delete(name)


def _name_in(value: bytes) -> str | None:
    return value.removeprefix(_ELSEWHERE).decode() if value.startswith(_ELSEWHERE) else None
