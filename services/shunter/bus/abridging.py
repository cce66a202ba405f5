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
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from pydantic_core import from_json, to_json

from shunter_schemas import Envelope, Json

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
_RECENT = 3  # Goals that run side by side take turns.
_MOST_KEPT = 4_000_000  # Characters.


def is_abridged(body: bytes) -> bool:
    return body.startswith(_MARK)


def own_text(body: bytes) -> str:
    if not is_abridged(body):
        return body.decode()
    return Abridged(body).own_text


class Field(NamedTuple):
    """A field's JSON, and the pieces that it is stored in."""

    text: str
    pieces: Pieces


class Stored(NamedTuple):
    body: bytes
    own_text: str
    """Empty if it is not worth referring to."""
    fields: Mapping[str, Field]


class Abridged:
    """An event as it is stored."""

    def __init__(self, body: bytes) -> None:
        self._envelope: Json = from_json(body)
        self._pieces: dict[str, Pieces] = self._envelope.pop("abridged")
        self._envelope["dataversion"] -= VERSION_STEP
        self.own_text = _text_in(self._pieces.values())
        self.sources = {
            p[0] for own in self._pieces.values() for p in own if not isinstance(p, str)
        }

    def fields(self, texts: Mapping[int, str]) -> dict[str, Field]:
        """`texts` has the own text of each source."""

        def joined(pieces: Pieces) -> str:
            return "".join([p if isinstance(p, str) else texts[p[0]][p[1] : p[2]] for p in pieces])

        return {name: Field(joined(pieces), pieces) for name, pieces in self._pieces.items()}

    def whole(self, fields: Mapping[str, Field]) -> bytes:
        body = self.with_values({name: _GAP + name for name in fields})
        for name, own in fields.items():
            body = body.replace(f'"{_GAP}{name}"'.encode(), own.text.encode(), 1)
        return body

    def with_values(self, values: Json) -> bytes:
        return to_json(self._envelope | {"data": self._envelope["data"] | values})


@dataclass
class _Scope:
    texts: dict[int, str] = field(default_factory=dict)
    unindexed: list[int] = field(default_factory=list)
    places: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For the hash of the characters at an anchor: the latest event that has them, and where."""
    recent: dict[str, list[tuple[str, list[Run]]]] = field(default_factory=dict)
    """For a field's name: its latest texts that were abridged, each with the runs that it is."""
    size: int = 0

    def add(self, seq: int, own_text: str, fields: Mapping[str, Field]) -> None:
        self.texts[seq] = own_text
        self.size += len(own_text)
        if len(own_text) >= _SHORTEST_RUN:
            self.unindexed.append(seq)
        at = 0
        for name, (text, pieces) in fields.items():
            runs: list[Run] = []
            for piece in pieces:
                runs.append((seq, at, at := at + len(piece)) if isinstance(piece, str) else piece)
            recent = self.recent.setdefault(name, [])
            if all(text != earlier for earlier, _ in recent):
                recent.append((text, runs))
                self.size += len(text) - (len(recent.pop(0)[0]) if len(recent) > _RECENT else 0)

    def pieces_of(self, name: str, text: str) -> Pieces:
        """Most texts repeat or extend the field's last one, and only their rest needs the index."""
        pieces = self._start_of(name, text) or self._nearly_all_of(text)
        done = at = sum(len(p) if isinstance(p, str) else p[2] - p[1] for p in pieces)
        while len(text) - at >= _SHORTEST_RUN:
            if run := self._run_at(text, at):
                pieces += text[done:at], run
                done = at = at + run[2] - run[1]
            elif anchor := _ANCHOR.search(text, at):
                at = anchor.end()
            else:
                break
        return [piece for piece in (*pieces, text[done:]) if piece]

    def _start_of(self, name: str, text: str) -> Pieces:
        recent = self.recent.get(name, ())
        starts = ((_common_length(text, 0, other, 0), runs) for other, runs in recent)
        length, runs = max(starts, key=itemgetter(0), default=(0, []))
        pieces: Pieces = []
        at = 0
        for seq, start, end in runs if length >= _SHORTEST_RUN else ():
            if (size := min(end - start, length - at)) <= 0:
                break
            pieces.append((seq, start, start + size) if size > _KEY else text[at : at + size])
            at += size
        return pieces

    def _nearly_all_of(self, text: str) -> Pieces:
        """A call's start repeats its request, which may be stored whole."""
        for seq in self.unindexed[-1:]:
            if (start := self.texts[seq].find(text[:_KEY])) >= 0:
                length = _common_length(text, 0, self.texts[seq], start)
                if length >= max(len(text) - _SHORTEST_SOURCE, len(text) // 2, _SHORTEST_RUN):
                    return [(seq, start, start + length)]
        return []

    def _run_at(self, text: str, at: int) -> Run | None:
        if self.unindexed:
            self._index()
        if place := self.places.get(hash(text[at : at + _KEY])):
            seq, start = place
            if (length := _common_length(text, at, self.texts[seq], start)) >= _SHORTEST_RUN:
                return seq, start, start + length
        return None

    def _index(self) -> None:
        for seq in sorted(self.unindexed):
            text = self.texts[seq]
            anchors = _ANCHOR.finditer(text, 0, len(text) - _SHORTEST_RUN)
            starts = [0, *map(re.Match.end, anchors)]
            self.places |= {hash(text[at : at + _KEY]): (seq, at) for at in reversed(starts)}
        self.unindexed.clear()


class Sources:
    """The own texts of the events that this process has read or written lately, by scope."""

    def __init__(self) -> None:
        self._scopes: OrderedDict[tuple[str, str], _Scope] = OrderedDict()
        self._size = 0

    def get(self, scope: tuple[str, str], seq: int) -> str | None:
        return self._scopes[scope].texts.get(seq) if scope in self._scopes else None

    def add(
        self, scope: tuple[str, str], seq: int, own_text: str, fields: Mapping[str, Field] = {}
    ) -> None:
        if not (own_text or fields):
            return
        kept = self._scopes.get(scope) or self._scopes.setdefault(scope, _Scope())
        self._scopes.move_to_end(scope)
        if seq not in kept.texts:
            self._size -= kept.size
            kept.add(seq, own_text, fields)
            self._size += kept.size
        while self._size > _MOST_KEPT and len(self._scopes) > 1:
            self._size -= self._scopes.popitem(last=False)[1].size

    def note(self, scope: tuple[str, str], seq: int, body: bytes) -> None:
        """An event that is stored whole."""
        if len(body) >= _SHORTEST_SOURCE and self.get(scope, seq) is None:
            self.add(scope, seq, body.decode())

    def abridge(
        self, scope: tuple[str, str], envelope: Envelope, redact: Callable[[str], str]
    ) -> Stored:
        """The event as it is to be stored. It stays whole if it repeats nothing that is known."""
        event, fields = envelope.data, dict[str, Field]()
        for name in FIELDS.get(envelope.type, ()) if scope in self._scopes else ():
            text = redact(event.model_dump_json(include={name}))[len(f'{{"{name}":') : -1]
            if len(text) >= _SHORTEST_RUN:
                pieces = self._scopes[scope].pieces_of(name, text)
                if not all(isinstance(piece, str) for piece in pieces):
                    fields[name] = Field(text, pieces)
        if not fields:
            text = redact(envelope.model_dump_json())
            return Stored(text.encode(), text * (len(text) >= _SHORTEST_SOURCE), {})
        version, data = envelope.dataversion + VERSION_STEP, dict.fromkeys(fields)
        rest = envelope.model_copy(
            update={"dataversion": version, "data": event.model_copy(update=data)}
        )
        abridged = {name: own.pieces for name, own in fields.items()}
        others = redact(rest.model_dump_json(warnings=False)).removeprefix("{").encode()
        body = b"%b%b,%b" % (_MARK, to_json(abridged), others)
        return Stored(body, _text_in(abridged.values()), fields)


def _text_in(fields: Iterable[Pieces]) -> str:
    return "".join([p for pieces in fields for p in pieces if isinstance(p, str)])


def _common_length(one: str, at: int, other: str, start: int) -> int:
    """In steps that double and then halve, so that strings are compared and not characters."""
    if not at and other.startswith(one, start):
        return len(one)
    length, step, growing = 0, _SHORTEST_RUN, True
    while step:
        part = one[at + length : at + length + step]
        same = len(part) == step and other.startswith(part, start + length)
        length, growing = length + step * same, growing and same
        step = step * 2 if growing else step // 2 if not same else step
    return length
