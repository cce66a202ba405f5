"""The archive's format: a scope's events as one compressed text, less the parts that are shared.

An agent sends the same messages again and again. So each message, list of tools and image of some
size is a part, which is stored once for each client, and the text has only its hash.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from zlib_ng import zlib_ng as zlib  # The same format, for less CPU.

# JSON holds no control character, so two of them can mark events and parts.
_EVENT, _PART = b"\1", b"\0"
_WITH_A_PROMPT = ("llm.requested", "llm.started")
_MESSAGE, _TOOLS, _AFTER_TOOLS = b'{"role":"', b'],"tools":', b',"tool_choice":'
_IMAGE = re.compile(rb'(?<=[",])([A-Za-z0-9+/=]{4096,})')
_SMALLEST_PART = 256


class PackedEvent(NamedTuple):
    seq: int
    lane: str
    type: str
    pieces: list[bytes]
    """Its own text and the hashes of parts, in turn."""

    @property
    def hashes(self) -> list[UUID]:
        return [UUID(piece.decode()) for piece in self.pieces[1::2]]

    def body(self, parts: Mapping[UUID, bytes]) -> bytes:
        pieces = list(self.pieces)
        pieces[1::2] = [parts[each] for each in self.hashes]
        return b"".join(pieces)


@dataclass
class Packer:
    """Takes one scope's events, in their order."""

    client: str
    parts: dict[UUID, bytes] = field(default_factory=dict)
    _hashes: dict[bytes, UUID] = field(default_factory=dict)
    _events: list[bytes] = field(default_factory=list)

    def add(self, seq: int, lane: str, type: str, body: bytes) -> None:
        pieces = (self._shared(text) if shared else text for text, shared in _split(type, body))
        self._events.append(b"".join([f"{seq} {lane} {type} ".encode(), *pieces]))

    def packed(self) -> bytes:
        return compress(_EVENT.join(self._events))

    def _shared(self, text: bytes) -> bytes:
        if text not in self._hashes:
            digest = hashlib.sha256(f"{self.client}/".encode() + text).digest()
            self._hashes[text] = UUID(bytes=digest[:16])
            self.parts[self._hashes[text]] = text
        return _PART + self._hashes[text].hex.encode() + _PART


def unpack(packed: bytes) -> Iterator[PackedEvent]:
    for event in decompress(packed).split(_EVENT):
        seq, lane, type, text = event.split(b" ", 3)
        yield PackedEvent(int(seq), lane.decode(), type.decode(), text.split(_PART))


def compress(data: bytes) -> bytes:
    return zlib.compress(data, level=4)


def decompress(data: bytes) -> bytes:
    return zlib.decompress(data)


def _split(type: str, body: bytes) -> Iterator[tuple[bytes, bool]]:
    """Each piece, with whether it is a part. They join to the body again, whatever that holds."""
    if type in _WITH_A_PROMPT:
        before, border, rest = body.rpartition(_TOOLS)
        head, *messages = before.split(_MESSAGE)
        yield head, False
        for message in messages:
            text = _MESSAGE + message.removesuffix(b",")
            yield text, len(text) >= _SMALLEST_PART
            if message.endswith(b","):
                yield b",", False
        tools, *after = (border + rest).partition(_AFTER_TOOLS)
        yield tools, bool(border) and len(tools) >= _SMALLEST_PART
        yield b"".join(after), False
    elif b'"data":"' in body or b'"images":["' in body:
        yield from ((piece, bool(n % 2)) for n, piece in enumerate(_IMAGE.split(body)))
    else:
        yield body, False
