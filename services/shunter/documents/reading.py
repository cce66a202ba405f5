"""Has the converter read a file. A cancel ends its process, and its results are remembered."""

import asyncio
import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from shunter.base.encoding import BinaryData, decode
from shunter.base.errors import SetupError
from shunter.base.text import sanitise

from .kinds import Kind, kind_of

_CONVERTER = Path(__file__).with_name("converter.py")
_SECONDS, _PROBE_SECONDS = 20, 3
_AT_ONCE = 4
_REMEMBERED_CHARACTERS = 64 * 1024**2
_MOST_GAPS = 5
_FORMATS = "text, PDF, Word (docx), a spreadsheet, PowerPoint (pptx), HTML, a notebook or an image"


class Unreadable(SetupError):
    """The file can't be read. The message names it, and says why."""


@dataclass(frozen=True)
class Document:
    text: str
    """For an image, its `data:` URL."""
    gaps: tuple[str, ...] = ()
    """A sentence for each part that could not be read."""
    error: str | None = None

    @property
    def gaps_in_words(self) -> str:
        more = len(self.gaps) - _MOST_GAPS
        return " ".join(
            [*self.gaps[:_MOST_GAPS], *([f"So it is with {more} more."] if more > 0 else [])]
        )


_remembered = LRUCache[tuple[Kind, bytes], Document](
    _REMEMBERED_CHARACTERS, getsizeof=lambda document: len(document.text) + 1000
)
_turns = WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]()


async def read(data: bytes, name: str, kind: Kind) -> Document:
    """Raises Unreadable."""
    key = kind, hashlib.sha256(data).digest()
    document = _remembered.get(key)
    if document is None:
        async with _turn():
            document = _remembered.get(key) or await _convert(data, kind, _SECONDS)
            _remembered[key] = document
    return _checked(document, name)


async def check(data: bytes, name: str) -> None:
    """Raise Unreadable if a quick look shows that nothing of the file can be read."""
    kind = kind_of(data, name)
    if kind is None:
        try:
            await asyncio.to_thread(decode, data, name)
        except BinaryData:
            raise Unreadable(f"{name!r} can't be read. It must be {_FORMATS}.") from None
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(_PROBE_SECONDS), _turn():
            _checked(await _convert(data, kind, 0), name)


def _turn() -> asyncio.Semaphore:
    return _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE))


def _checked(document: Document, name: str) -> Document:
    if document.error:
        raise Unreadable(f"{name!r} can't be read: {document.error}.")
    if document.gaps and not document.text:
        raise Unreadable(f"{name!r} has no text. It may be a scan, which can be given as images.")
    return document


async def _convert(data: bytes, kind: Kind, seconds: float) -> Document:
    if kind == "other":
        return Document("", error="this format is unknown. Save it as PDF, docx, xlsx or pptx")
    # It parses strangers' files, so it gets none of this process's secrets.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", _CONVERTER, kind, str(seconds)),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={},
    )
    try:
        output, _ = await process.communicate(data)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await asyncio.shield(process.wait())
    if process.returncode:
        return Document("", error="it takes too much time or memory")
    found = json.loads(output)
    error = found.get("error")
    gaps = tuple(found.get("gaps", ()))
    return Document(sanitise(found.get("text", "")), gaps, error and sanitise(error))
