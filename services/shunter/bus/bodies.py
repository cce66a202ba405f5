"""Bodies too large for one NATS message, which travel by reference to an object store."""

import asyncio
import io
import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from nats.aio.client import Client
from nats.js.api import ObjectInfo, ObjectMeta
from nats.js.errors import NotFoundError
from nats.js.object_store import ObjectStore

from .connection import retry_on_outage
from .overwriting import overwrite_message

REFERENCE = "Shunter-Dataref"
_LARGEST_INLINE = 512 * 1024
# The server's limit on a payload counts its headers; nats-py's check doesn't.
_ROOM_FOR_HEADERS = 4096
_READ_TIMEOUT = 30


class Bodies:
    def __init__(self, nc: Client, bucket: str) -> None:
        self._nc = nc
        self._bucket = bucket
        self._store = ObjectStore(bucket, f"OBJ_{bucket}", nc.jetstream())

    def fits_inline(self, body: bytes) -> bool:
        return len(body) <= min(_LARGEST_INLINE, self._nc.max_payload - _ROOM_FOR_HEADERS)

    async def pack(self, body: bytes, folder: str) -> tuple[bytes, dict[str, str]]:
        """The payload and the headers of a message that carries `body`."""
        if self.fits_inline(body):
            return body, {}
        name = await self.put(body, folder)
        return json.dumps({"dataref": f"{self._bucket}/{name}"}).encode(), {REFERENCE: name}

    async def unpack(self, payload: bytes, headers: Mapping[str, str] | None) -> bytes:
        """The body that a message carries."""
        if not headers or REFERENCE not in headers:
            return payload
        return await self.get(headers[REFERENCE])

    async def put(self, body: bytes, folder: str) -> str:
        """Store the body, and give its name."""
        await self.put_as(name := f"{folder}/{uuid.uuid4().hex}", body)
        return name

    async def put_as(self, name: str, body: bytes, description: str | None = None) -> None:
        meta = ObjectMeta(name=name, description=description)
        await retry_on_outage(lambda: self._store.put(name, body, meta))

    async def get(self, name: str) -> bytes:
        async def read() -> bytes:
            body = io.BytesIO()
            async with asyncio.timeout(_READ_TIMEOUT):
                await self._store.get(name, writeinto=body)
            return body.getvalue()

        return await retry_on_outage(read)

    async def listed(self, folder: str | None = None) -> list[ObjectInfo]:
        """The oldest first."""
        try:
            stored = await retry_on_outage(lambda: self._store.list(ignore_deletes=True))
        except NotFoundError:
            return []
        return [each for each in stored if folder is None or each.name.startswith(f"{folder}/")]

    async def names_in(self, folder: str) -> list[str]:
        return [each.name for each in await self.listed(folder)]

    async def overwrite(self, name: str) -> None:
        """Delete the body, and its bytes in the server's files."""
        js, stream = self._nc.jetstream(), f"OBJ_{self._bucket}"
        with suppress(NotFoundError):
            info = await retry_on_outage(lambda: self._store.get_info(name))
            last_chunk = partial(js.get_last_msg, stream, f"$O.{self._bucket}.C.{info.nuid}")
            while seq := (await retry_on_outage(last_chunk)).seq:
                await overwrite_message(js, stream, seq)
        await self.delete(name)

    async def delete(self, name: str) -> None:
        with suppress(NotFoundError):
            await retry_on_outage(lambda: self._store.delete(name))
