"""Changes a file's text, and leaves its encoding and its line ends as they are."""

import codecs
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self

from shunter.base.encoding import BinaryData, decode
from shunter.base.text import sanitise, shared_start, shortened

from ..tools.base import ToolError

_Span = tuple[int, int]
_LINE_END = re.compile(r"\r\n|\r|\n")
_BLANK_OR_COMMENT = re.compile(r'|# .*|// .*|/\*.*\*/|""".*"""')
_MOST_PLACES = 20
_AROUND, _LONGEST_HUNK = 2, 1500
_BOM = "\ufeff"
# With its byte order in its name, a codec keeps the mark as a character.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


@dataclass(frozen=True)
class _Edit:
    """An edit as the lines that it changes, and those around them that it keeps."""

    above: list[str]
    old: str
    new: str
    below: list[str]

    @classmethod
    def of(cls, old: str, new: str) -> Self:
        """`old` and `new` each keep at least one line."""
        before, after = (_LINE_END.split(text.rstrip("\r\n")) for text in (old, new))
        start = shared_start(before[:-1], after[:-1])
        end = shared_start(before[:start:-1], after[:start:-1])
        changed = ("\n".join(lines[start : len(lines) - end]) for lines in (before, after))
        return cls(before[:start], next(changed), next(changed), before[len(before) - end :])


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str = ""
    """The file's text, with its own line ends and its byte order mark."""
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
            # Small models drop comments, blank lines and indents from the lines that they keep.
            edit = _Edit.of(old, new)
            places = self._places_of(edit.old, whole_lines=True) if edit.old.strip() else []
            if len(places) <= _MOST_PLACES:
                found = [span for span in places if self._has_context(span, edit)]
            new = edit.new
        if len(found) != 1:
            raise ToolError(self._ambiguous(found) if found else self._missing(old))
        return self._with(found, new)

    def replaced_everywhere(self, old: str, new: str) -> tuple[bytes, int]:
        """The file's new content, and the number of places that were changed."""
        if not (found := self._places_of(old)):
            raise ToolError(self._missing(old))
        return self._with(found, new), len(found)

    def rewritten(self, text: str) -> bytes:
        mark = _BOM * self.text.startswith(_BOM)
        return self._encoded(mark + self._with_line_ends(text.removeprefix(_BOM), 0))

    def hunk(self, edited: bytes) -> str:
        """The lines in which the edited file differs, with some of those around them."""
        old = _LINE_END.split(self.text)
        new = _LINE_END.split(edited.decode(self.codec, errors="surrogateescape"))
        start = shared_start(old, new)
        end = shared_start(old[start:][::-1], new[start:][::-1])
        first, rest = max(start - _AROUND, 0), len(old) - end
        lines = [f"From line {first + 1}:", *(f" {line}" for line in old[first:start])]
        lines += (f"-{line}" for line in old[start:rest])
        lines += (f"+{line}" for line in new[start : len(new) - end])
        lines += (f" {line}" for line in old[rest : rest + _AROUND])
        return shortened(sanitise("\n".join(line[:300] for line in lines).rstrip()), _LONGEST_HUNK)

    def _with(self, places: Sequence[_Span], new: str) -> bytes:
        parts, done, has_lines = [], 0, bool(_LINE_END.search(new))
        for start, end in places:
            parts += [self.text[done:start], self._with_line_ends(new, start) if has_lines else new]
            done = end
        return self._encoded("".join([*parts, self.text[done:]]))

    def _has_context(self, span: _Span, edit: _Edit) -> bool:
        above = _LINE_END.split(self.text[: span[0]].removeprefix(_BOM))
        below = _LINE_END.split(self.text[span[1] :])
        return _begin_with(reversed(above), edit.above[::-1]) and _begin_with(below, edit.below)

    def _places_of(self, text: str, *, whole_lines: bool = False) -> list[_Span]:
        """Any line end matches any other."""
        own, wanted = (_LINE_END.sub("\n", each) for each in (self.text, text))
        spans = [(start, start + len(wanted)) for start in _occurrences(wanted, own)]
        if whole_lines:
            spans = [(a, b) for a, b in spans if not (own[a - 1 : a] + own[b : b + 1]).strip("\n")]
        joined = [at - n for n, at in enumerate(_occurrences("\r\n", self.text))]
        return [(a + bisect_left(joined, a), b + bisect_left(joined, b)) for a, b in spans]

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
        fix = "Give more of the text around it, or set replace_all."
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


def _begin_with(lines: Iterable[str], context: Sequence[str]) -> bool:
    """Whether these are the next lines, with nothing between them but blank lines and comments."""
    rest = (line.strip() for line in lines)
    for wanted in filter(None, map(str.strip, context)):
        for line in rest:
            if line == wanted:
                break
            if not _BLANK_OR_COMMENT.fullmatch(line):
                return False
        else:
            return False
    return True
