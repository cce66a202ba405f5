"""Stores a text once for each task: an event refers to the earlier events whose text it repeats.

An agent sends its whole history with every call, and a goal is handed its task. In such an event,
the field that repeats is null, and `abridged` has the field's JSON in pieces:

    {"abridged": {"chat": ["{\\"messages\\":[", [41, 310, 2048], "]}"]}, …, "data": {"chat": null}}

A piece is a text, or a run `[sequence, start, end]` of an earlier event's own text. That is the
event as it is stored, or for an abridged one its text pieces. So no reference leads to another.
"""

import re
import uuid
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from pydantic_core import from_json, to_json

from shunter_schemas import Json

Run: TypeAlias = tuple[int, int, int]
Pieces: TypeAlias = list[str | Run]

FIELDS: Mapping[str, tuple[str, ...]] = {
    "llm.requested": ("chat",),
    "llm.started": ("chat",),
    "goal.started": ("brief",),
    "goal.accepted": ("brief",),
    "goal.prepared": ("tools", "traits", "context"),
    "goal.equipped": ("tools", "traits"),
    "context.requested": ("about", "role"),
    "context.gathered": ("tools", "traits", "context"),
    "turn.accepted": ("task",),
}
"""Only these may be abridged. They are for Shunter's own workers."""
VERSION_STEP = 100
"""Is added to the stored `dataversion`, so that any other reader takes it for a newer event."""

_MARK = b'{"abridged":'
_GAP = uuid.uuid4().hex
"""Stands for a field's text, so that this is not parsed only to be written again."""
_SHORTEST_SOURCE = 700
_SHORTEST_RUN, _KEY = 200, 48
# Where a repeated text is likely to begin: a line, a value or a message.
_ANCHOR = re.compile(r'\\n|":["\[{]|,(?=\{"role")')
_MOST_KEPT = 4_000_000  # Characters.


def is_abridged(body: bytes) -> bool:
    return body.startswith(_MARK)


def own_text(body: bytes) -> str:
    if not is_abridged(body):
        return body.decode()
    return _text_in(from_json(body)["abridged"])


class Abridged:
    """An event as it is stored."""

    def __init__(self, body: bytes) -> None:
        self._envelope: Json = from_json(body)
        self._fields: dict[str, Pieces] = self._envelope.pop("abridged")
        self._envelope["dataversion"] -= VERSION_STEP
        self.own_text = _text_in(self._fields)

    @property
    def sources(self) -> set[int]:
        return {p[0] for pieces in self._fields.values() for p in pieces if not isinstance(p, str)}

    def whole(self, texts: Mapping[int, str]) -> bytes:
        """`texts` has the own text of each source."""

        def joined(pieces: Pieces) -> str:
            return "".join(p if isinstance(p, str) else texts[p[0]][p[1] : p[2]] for p in pieces)

        body = self.with_values({name: _GAP + name for name in self._fields})
        for name, pieces in self._fields.items():
            body = body.replace(f'"{_GAP}{name}"'.encode(), joined(pieces).encode(), 1)
        return body

    def with_values(self, values: Json) -> bytes:
        return to_json(self._envelope | {"data": self._envelope["data"] | values})


@dataclass
class _Scope:
    texts: dict[int, str] = field(default_factory=dict)
    unindexed: list[int] = field(default_factory=list)
    places: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For the hash of the characters at an anchor: the latest event that has them, and where."""
    size: int = 0

    def pieces_of(self, text: str) -> Iterator[str | Run]:
        if (run := self._nearly_all_of(text)) is not None:
            yield from filter(None, [run, text[run[2] - run[1] :]])
            return
        self._index()
        done = at = 0
        while True:
            if run := self._run_at(text, at):
                yield from filter(None, [text[done:at], run])
                done = at = at + run[2] - run[1]
            elif anchor := _ANCHOR.search(text, at):
                at = anchor.end()
            else:
                yield from filter(None, [text[done:]])
                return

    def _nearly_all_of(self, text: str) -> Run | None:
        """A call's start repeats its request, which then needs no index."""
        for seq in self.unindexed[-1:]:
            if (start := self.texts[seq].find(text[:_KEY])) >= 0:
                length = _common_length(text, 0, self.texts[seq], start)
                if length >= max(len(text) - _SHORTEST_SOURCE, len(text) // 2, _SHORTEST_RUN):
                    return seq, start, start + length
        return None

    def _run_at(self, text: str, at: int) -> Run | None:
        if place := self.places.get(hash(text[at : at + _KEY])):
            seq, start = place
            if (length := _common_length(text, at, self.texts[seq], start)) >= _SHORTEST_RUN:
                return seq, start, start + length
        return None

    def _index(self) -> None:
        for seq in sorted(self.unindexed):
            text = self.texts[seq]
            starts = [0, *(anchor.end() for anchor in _ANCHOR.finditer(text))]
            self.places |= {hash(text[at : at + _KEY]): (seq, at) for at in reversed(starts)}
        self.unindexed.clear()


class Sources:
    """The own texts of the events that this process has read or written lately, by scope."""

    def __init__(self) -> None:
        self._scopes: OrderedDict[tuple[str, str], _Scope] = OrderedDict()
        self._size = 0

    def get(self, scope: tuple[str, str], seq: int) -> str | None:
        return self._scopes[scope].texts.get(seq) if scope in self._scopes else None

    def add(self, scope: tuple[str, str], seq: int, text: str) -> None:
        kept = self._scopes.setdefault(scope, _Scope())
        self._scopes.move_to_end(scope)
        if seq not in kept.texts:
            kept.texts[seq] = text
            kept.unindexed.append(seq)
            kept.size, self._size = kept.size + len(text), self._size + len(text)
        while self._size > _MOST_KEPT and len(self._scopes) > 1:
            self._size -= self._scopes.popitem(last=False)[1].size

    def note(self, scope: tuple[str, str], seq: int, body: bytes) -> None:
        if len(body) >= _SHORTEST_SOURCE and self.get(scope, seq) is None:
            self.add(scope, seq, own_text(body))

    def abridge(self, scope: tuple[str, str], type: str, body: bytes) -> bytes:
        """The body as it is to be stored. It stays whole if it repeats nothing that is known."""
        if type not in FIELDS or scope not in self._scopes or len(body) < _SHORTEST_SOURCE:
            return body
        envelope, fields = from_json(body), dict[str, Pieces]()
        for name in FIELDS[type]:
            text = to_json(envelope["data"].get(name)).decode()
            pieces = [*self._scopes[scope].pieces_of(text)] if len(text) >= _SHORTEST_RUN else []
            if not all(isinstance(piece, str) for piece in pieces):
                fields[name], envelope["data"][name] = pieces, None
        envelope["dataversion"] += VERSION_STEP
        return to_json({"abridged": fields, **envelope}) if fields else body


def _text_in(fields: Mapping[str, Pieces]) -> str:
    return "".join(p for pieces in fields.values() for p in pieces if isinstance(p, str))


def _common_length(one: str, at: int, other: str, start: int) -> int:
    """In steps that double and then halve, so that strings are compared and not characters."""
    length, step, growing = 0, _SHORTEST_RUN, True
    while step:
        part = one[at + length : at + length + step]
        same = len(part) == step and other.startswith(part, start + length)
        length, growing = length + step * same, growing and same
        step = step * 2 if growing else step // 2 if not same else step
    return length
