"""The bytes of batches' files. A file is the messages on one subject of a stream, in order."""

from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from nats.js.errors import APIError

from shunter.base.errors import StorageFull
from shunter.bus import subjects
from shunter.bus.callers import piece_size
from shunter.bus.connection import CONFLICTS, retry_on_outage
from shunter.bus.log import Entry, Log, from_leader
from shunter.bus.overwriting import overwrite_message

Part: TypeAlias = Literal["input", "output", "error", "*"]

_PAGE, _PAGE_BYTES = 256, 2 * 1024 * 1024
_ACCEPTING = 0.8
"""The share of the room up to which uploads are taken. The rest is for results."""
_FULL = "The room for batches' files is full. Delete some, or raise log_max_gb."


class OtherWriter(Exception):
    """The files have a message that the writer doesn't know of."""


class FileName(NamedTuple):
    client: str
    group: str
    """A batch's results and errors are one group, and an upload is a group of its own."""
    part: Part

    @property
    def subject(self) -> str:
        return subjects.file(*self)


class FileContents:
    def __init__(self, log: Log) -> None:
        self.piece_size = piece_size(log.nc)
        self._js = log.js
        self._requests = log.file_requests

    async def check_room(self, size: int) -> None:
        info = await retry_on_outage(partial(self._js.stream_info, subjects.FILES))
        if info.state.bytes + size > _ACCEPTING * (info.config.max_bytes or 0):
            raise StorageFull(_FULL)

    async def append(
        self, name: FileName, data: bytes, after: int, headers: Mapping[str, str] | None = None
    ) -> int:
        """Add a piece, if the group's last one is at `after`. It waits while there is no room."""
        condition = {
            "Nats-Expected-Last-Subject-Sequence": str(after),
            "Nats-Expected-Last-Subject-Sequence-Subject": name._replace(part="*").subject,
        }
        publish = partial(
            self._requests.publish, name.subject, data, {**(headers or {}), **condition}
        )
        try:
            return await retry_on_outage(publish)
        except APIError as error:
            if error.err_code in CONFLICTS:
                raise OtherWriter from None
            raise

    async def pieces(self, name: FileName) -> AsyncIterator[Entry]:
        after = 0
        while page := await self._page(name, after):
            after = page[-1].seq
            for entry in page:
                yield entry

    async def last(self, name: FileName) -> Entry | None:
        return await from_leader(partial(self._js.get_last_msg, subjects.FILES, name.subject))

    async def erase(self, name: FileName) -> None:
        """Delete the pieces, and their bytes in the server's files."""
        async for entry in self.pieces(name):
            await overwrite_message(self._js, subjects.FILES, entry.seq)

    async def _page(self, name: FileName, after: int) -> list[Entry]:
        query = {"seq": after + 1, "next_by_subj": name.subject}
        query |= {"batch": _PAGE, "max_bytes": _PAGE_BYTES}
        messages, _ = await retry_on_outage(partial(self._requests.get, query))
        if messages:
            return [*map(Entry.of, messages)]
        # Any replica may answer a direct get, also one that lags. The leader knows the end.
        get = partial(self._js.get_msg, subjects.FILES, after + 1, name.subject, next=True)
        missed = await from_leader(get)
        return [missed] if missed else []
