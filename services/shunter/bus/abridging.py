"""Reads the abridged events that the log's second format has. None is written any more.

In such an event, a field that repeats earlier text is null, and `abridged` has its JSON in pieces:

    {"abridged": {"chat": ["{\\"messages\\":[", [41, 310, 2048], "]}"]}, …, "data": {"chat": null}}

A piece is a text, or a run `[sequence, start, end]` of an earlier event's own text. That is the
event as it is stored, or for an abridged one its text pieces. So no reference leads to another.
"""

from collections.abc import Awaitable, Callable

from pydantic_core import from_json, to_json

_MARK = b'{"abridged":'
_VERSION_STEP = 100
"""The number that was added to an abridged event's stored `dataversion`."""


def is_abridged(body: bytes) -> bool:
    return body.startswith(_MARK)


async def unabridged(body: bytes, stored_at: Callable[[int], Awaitable[bytes]]) -> bytes:
    envelope = from_json(body)
    envelope["dataversion"] -= _VERSION_STEP
    sources: dict[int, str] = {}
    for name, pieces in envelope.pop("abridged").items():
        texts = []
        for piece in pieces:
            if isinstance(piece, str):
                texts.append(piece)
                continue
            seq, start, end = piece
            if seq not in sources:
                sources[seq] = _own_text(await stored_at(seq))
            texts.append(sources[seq][start:end])
        envelope["data"][name] = from_json("".join(texts))
    return to_json(envelope)


def _own_text(body: bytes) -> str:
    if not is_abridged(body):
        return body.decode()
    fields = from_json(body)["abridged"].values()
    return "".join(piece for pieces in fields for piece in pieces if isinstance(piece, str))
