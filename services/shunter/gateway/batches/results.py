"""A batch's results. They are its files and its only record of which lines have been answered.

Each append is conditional on the one before it, so a gateway that has lost the batch adds nothing.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from shunter.stores.batches import Batches, StoredBatch
from shunter.stores.file_contents import FileContents, FileName, Part
from shunter_schemas import BatchView, Model, RequestCounts

_LINE, _OFFSET, _PROGRESS = "Shunter-Line", "Shunter-Offset", "Shunter-Progress"
_PACE_LINES = 200


class _Progress(Model):
    counts: RequestCounts
    seconds_left: float | None


class Result(NamedTuple):
    line: int
    part: str
    text: bytes
    """A line of JSON, with its end."""


async def read_results(contents: FileContents, name: FileName) -> AsyncIterator[Result]:
    """A long result has several pieces. One whose writer died before its last is left out."""
    text = bytearray()
    async for piece in contents.pieces(name):
        headers = piece.headers or {}
        if headers[_OFFSET] == "0":
            text.clear()
        text += piece.payload
        if text.endswith(b"\n"):
            yield Result(int(headers[_LINE]), piece.subject.rpartition(".")[2], bytes(text))


async def view_of(store: Batches, batch: StoredBatch) -> BatchView:
    """The batch, with its progress while it runs."""
    last = await store.contents.last(batch.results("*")) if batch.view.is_open else None
    if last is None or last.headers is None:
        return batch.view
    progress = _Progress.model_validate_json(last.headers[_PROGRESS])
    return batch.view.model_copy(
        update={"request_counts": progress.counts, "seconds_left": progress.seconds_left}
    )


class Results:
    def __init__(self, contents: FileContents, batch: StoredBatch, total: int) -> None:
        self.answered: set[int] = set()
        self.sizes: Counter[str] = Counter()
        """The bytes of each file."""
        self._contents = contents
        self._batch = batch
        self._total = total
        self._lines: Counter[str] = Counter()
        self._seq = 0
        self._lock = asyncio.Lock()
        self._times: deque[float] = deque(maxlen=_PACE_LINES)

    @property
    def counts(self) -> RequestCounts:
        lines = self._lines
        return RequestCounts(total=self._total, completed=lines["output"], failed=lines["error"])

    async def read_earlier(self) -> None:
        name = self._batch.results("*")
        last = await self._contents.last(name)  # First, so that a later piece is a conflict.
        self._seq = last.seq if last else 0
        async for result in read_results(self._contents, name):
            self._count(result)

    async def add(self, line: int, part: Part, text: bytes) -> None:
        """Raises OtherWriter."""
        async with self._lock:
            self._times.append(time.monotonic())
            size = self._contents.piece_size
            for offset in range(0, len(text), size):
                if offset + size >= len(text):
                    self._count(Result(line, part, text))
                progress = _Progress(counts=self.counts, seconds_left=self._seconds_left())
                headers = {_LINE: str(line), _OFFSET: str(offset)}
                headers[_PROGRESS] = progress.model_dump_json()
                name, piece = self._batch.results(part), text[offset : offset + size]
                self._seq = await self._contents.append(name, piece, self._seq, headers)

    def _count(self, result: Result) -> None:
        self.answered.add(result.line)
        self._lines[result.part] += 1
        self.sizes[result.part] += len(result.text)

    def _seconds_left(self) -> float | None:
        if len(self._times) < 5:
            return None
        pace = (self._times[-1] - self._times[0]) / (len(self._times) - 1)
        return round(pace * (self._total - len(self.answered)), 1)
