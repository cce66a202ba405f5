"""Changes a file's text, and leaves its encoding and its line ends as they are."""

import codecs
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from shunter.base.encoding import BinaryData, decode

from .tools import ToolError

_Span = tuple[int, int]
_LINE_END = re.compile(r"\r\n|\r|\n")
_BOM = "\ufeff"
# With its byte order in its name, a codec keeps the mark as a character.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str = ""
    """With its own line ends, and its byte order mark."""
    codec: str = "utf-8"

    @classmethod
    def of(cls, name: str, data: bytes) -> Self:
        marked = (codec for codec in _MARKED if data.startswith(codecs.encode(_BOM, codec)))
        try:
            codec = next(marked, None) or decode(data, repr(name)).encoding or "utf-8"
            return cls(name, data.decode(codec, errors="surrogateescape"), codec)
        except (BinaryData, UnicodeError):
            raise ToolError(f"{name!r} is no text, so it can't be edited.") from None

    def replaced(self, old: str, new: str) -> bytes:
        if not (found := self._places_of(old)):
            # As with patch's fuzz: small models misquote the lines that they don't change.
            lines, changed = _without_context(old, new)
            if lines.strip() and len(own := self._places_of(lines, whole_lines=True)) == 1:
                found, new = own, changed
        if len(found) != 1:
            raise ToolError(self._ambiguous(found) if found else self._missing(old))
        start, end = found[0]
        return self._encoded(self.text[:start] + self._with_line_ends(new, start) + self.text[end:])

    def rewritten(self, text: str) -> bytes:
        mark = _BOM * self.text.startswith(_BOM)
        return self._encoded(mark + self._with_line_ends(text.removeprefix(_BOM), 0))

    def _places_of(self, text: str, *, whole_lines: bool = False) -> list[_Span]:
        """Any line end matches any other."""
        own, wanted = (_LINE_END.sub("\n", each) for each in (self.text, text))
        spans = [(start, start + len(wanted)) for start in _occurrences(wanted, own)]
        if whole_lines:
            spans = [(a, b) for a, b in spans if not (own[a - 1 : a] + own[b : b + 1]).strip("\n")]
        shortened = [at - n for n, at in enumerate(_occurrences("\r\n", self.text))]
        return [(a + bisect_left(shortened, a), b + bisect_left(shortened, b)) for a, b in spans]

    def _with_line_ends(self, text: str, at: int) -> str:
        own = _LINE_END.search(self.text, at) or _LINE_END.search(self.text)
        return _LINE_END.sub(own[0], text) if own else text

    def _encoded(self, text: str) -> bytes:
        if text == self.text and text:
            raise ToolError(f"That would leave {self.name!r} as it is.")
        try:
            return text.encode(self.codec, errors="surrogateescape")
        except UnicodeEncodeError as error:
            lacking = text[error.start]
            raise ToolError(
                f"{self.name!r} is in {self.codec}, which has no {lacking!r}."
            ) from None

    def _ambiguous(self, found: list[_Span]) -> str:
        lines = ", ".join(str(self.text.count("\n", 0, start) + 1) for start, _ in found[:10])
        fix = "Give more of the text around it."
        return f"`old` occurs {len(found)} times in {self.name!r}, in the lines {lines}. {fix}"

    def _missing(self, old: str) -> str:
        wanted, lines = old.strip().partition("\n")[0][:200], _LINE_END.split(self.text)
        words = set(wanted.split())
        near = sorted(range(len(lines)), key=lambda n: -len(words & set(lines[n].split())))[:50]
        at = max(near, key=lambda n: SequenceMatcher(None, wanted, lines[n].strip()[:200]).ratio())
        shown = "\n".join(line[:300] for line in lines[at : at + min(old.count("\n") + 1, 20)])
        hint = f"Copy it exactly from the file. The most similar text, at line {at + 1}, is:"
        return f"`old` is not in {self.name!r}. {hint}\n{shown}"


def _occurrences(part: str, text: str) -> Iterator[int]:
    at = text.find(part)
    while at >= 0:
        yield at
        at = text.find(part, at + (len(part) or 1))


def _without_context(old: str, new: str) -> tuple[str, str]:
    """Both, less the lines that they share at either end. Each keeps at least one."""
    before, after = (deque(_LINE_END.split(text.rstrip("\r\n"))) for text in (old, new))
    for end in (0, -1):
        while min(len(before), len(after)) > 1 and before[end] == after[end]:
            del before[end], after[end]
    return "\n".join(before), "\n".join(after)
