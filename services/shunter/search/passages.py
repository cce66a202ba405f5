"""Splits a file's text into passages, at its headings and definitions."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

LONGEST, _SHORTEST = 1200, 250
"""In characters. The longest fits a small embedder's context."""

_PROSE = (".md", ".markdown", ".mdx", ".txt", ".docx", ".html", ".htm", ".ipynb")
_HEADING = re.compile(r"#{1,6} (.{1,200})")
_PLACE = re.compile(r"\[((?:Page|Slide|Sheet) .{1,200})\]$")
_KEYWORDS = "def|class|function\\*?|func|fn|fun|struct|interface|type|enum|trait|module"
_MODIFIERS = (
    "export|default|async|pub(?:\\(\\w+\\))?|public|private|protected|static|abstract|final"
)
_DEFINITION = re.compile(
    rf"[ \t]{{0,8}}(?:(?:{_MODIFIERS}) )*(?:{_KEYWORDS}) (?:\([^)]{{1,80}}\) )?(\w+)"
    r"\s*(?:[(<:={\[]|$|extends|implements|struct|interface)"
    r"|(?:(?:export )?(?:const|let|var) )?(?:\w+\.){0,2}([A-Za-z_]\w*)(?:: [^=]{1,80})? ?=[^=]"
    r"|[ \t]{0,4}(?:[\w<>\[\]*]+ ){0,3}\*?(?!(?:if|for|while|switch|catch|function)\b)(\w+)"
    r"\([^;]{0,200}\)[\w :<>\[\]|]{0,40}\{$"
)
_LEADS_IN = ("@", "#", "//", "/*", "*")
"""A decorator or a comment belongs to the definition below it."""


@dataclass(frozen=True)
class Passage:
    path: str
    line: int
    """Its first, counted from 1."""
    text: str
    heading: str = ""
    """The heading, page, slide or sheet that it is under."""

    @property
    def last_line(self) -> int:
        return self.line + self.text.count("\n")

    @property
    def with_heading(self) -> str:
        """The text as a model should see it. It has no path, so a moved file keeps its vectors."""
        if self.heading in self.text or _PLACE.match(f"[{self.heading}]"):
            return self.text
        return f"{self.heading}\n{self.text}"

    @property
    def key(self) -> str:
        return key_of(self.with_heading)


def key_of(text: str) -> str:
    """The name under which a text's vector is kept."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def defined_in(line: str) -> str | None:
    """The name that this line of code defines, in any of the usual languages."""
    found = _DEFINITION.match(line[:300])
    return found[found.lastindex] if found and found.lastindex else None


def split(path: str, text: str) -> list[Passage]:
    """The cuts follow the content, so an edit leaves the passages away from it as they were."""
    is_prose = PurePosixPath(path).suffix.lower() in _PROSE
    passages: list[Passage] = []
    held: list[tuple[int, str]] = []
    size, heading, in_fence = 0, "", False

    def close(count: int) -> None:
        nonlocal size
        lines, held[:] = held[:count], held[count:]
        size = sum(len(line) + 1 for _, line in held)
        if written := [number for number, line in lines if line.strip()]:
            own = (line for number, line in lines if written[0] <= number <= written[-1])
            passages.append(Passage(path, written[0], "\n".join(own), heading))

    for number, line in _lines(text):
        in_fence ^= line.startswith("```")
        if place := _PLACE.match(line):
            close(len(held))
            heading = place[1]
        elif is_prose and not in_fence and (title := _HEADING.match(line)):
            if size > _SHORTEST // 3:
                close(len(held))
            heading = title[1].strip()
        elif size > _SHORTEST and not is_prose and _begins_a_block(line, held[-1][1]):
            close(_before_lead_in(held))
        if size + len(line) > LONGEST:
            close(_at_last_gap(held))
        if held and (size + len(line) > LONGEST or held[-1][0] == number):
            close(len(held))
        held.append((number, line))
        size += len(line) + 1
    close(len(held))
    return passages


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """A line that is longer than a passage comes in pieces, which have the same number."""
    for number, line in enumerate(text.split("\n"), 1):
        line, start = line.rstrip(), 0
        while len(line) - start > LONGEST:
            space = line.rfind(" ", start + LONGEST // 2, start + LONGEST)
            end = space + 1 if space > 0 else start + LONGEST
            yield number, line[start:end]
            start = end
        yield number, line[start:]


def _begins_a_block(line: str, previous: str) -> bool:
    return (not previous or previous.lstrip().startswith(_LEADS_IN)) and bool(defined_in(line))


def _before_lead_in(held: list[tuple[int, str]]) -> int:
    count = len(held)
    while count and held[count - 1][1].lstrip().startswith(_LEADS_IN):
        count -= 1
    return count


def _at_last_gap(held: list[tuple[int, str]]) -> int:
    gaps = (index for index in range(len(held) - 1, len(held) // 2, -1) if not held[index][1])
    return next(gaps, len(held))
