"""Finds lines in files. RE2 takes linear time, whatever pattern a model writes."""

import asyncio
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import re2

from shunter.base.globs import matcher
from shunter.base.text import sanitise
from shunter.documents.kinds import kind_of

from ..tools.base import ToolError
from .contents import document_in, text_in

MOST_MATCHES = 200
_LONGEST_LINE = 300
_BEFORE_A_MATCH = 100

_OPTIONS = re2.Options()
_OPTIONS.case_sensitive, _OPTIONS.log_errors, _OPTIONS.never_nl = False, False, True


@dataclass
class Findings:
    lines: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """A sentence for each document that could not be searched, in whole or in part."""

    def add(self, more: "Findings") -> None:
        self.lines += more.lines
        self.unread += more.unread


class Query:
    """A search that matches as plain text, and also as a regular expression if it is one."""

    def __init__(self, text: str) -> None:
        plain = unicodedata.normalize("NFC", sanitise(text))
        spellings = map(re2.escape, dict.fromkeys([plain, plain.casefold()]))
        pattern = "|".join(spellings).replace("ss", "(?:ss|ß)").encode()
        try:
            self._pattern = re2.compile(pattern, _OPTIONS)
        except re2.error:
            raise ToolError("The query is too long. Search for a part of it.") from None
        with suppress(re2.error):
            self._pattern = re2.compile(b"(?m:%s)|%s" % (plain.encode(), pattern), _OPTIONS)

    async def in_file(self, data: bytes, name: str, *, is_source: bool) -> Findings:
        """Searches a document as it is read."""
        kind, findings = kind_of(data, name, is_source=is_source), Findings()
        if kind == "image":
            return findings
        if kind:
            try:
                document = await document_in(data, name, kind)
            except ToolError as error:
                return Findings(unread=[str(error)])
            data = document.text.encode()
            if document.gaps:
                findings.unread.append(f"{name!r}: {document.gaps_in_words}")
        findings.lines = await asyncio.to_thread(self.in_text, data, name)
        return findings

    def in_text(self, data: bytes, name: str) -> list[str]:
        """A line of the result for each line that matches. None for a file that is no text."""
        return list(islice(self._matches(data, name), MOST_MATCHES + 1))

    def _matches(self, data: bytes, name: str) -> Iterator[str]:
        if not data.isascii() or b"\0" in data or b"\r" in data:
            try:
                data = unicodedata.normalize("NFC", text_in(data, name).text).encode()
            except ToolError:
                return
        at, number = 0, 1
        while at < len(data) and (found := self._pattern.search(data, at)):
            start = data.rfind(b"\n", 0, found.start()) + 1
            end = data.find(b"\n", found.start()) + 1 or len(data)
            number += data.count(b"\n", at, start)
            yield f"{name}:{number}: {_around(data[start:end], found.start() - start)}"
            at, number = end, number + 1


def selector(glob: str | None) -> Callable[[str], bool]:
    """A test of paths against a pattern as in .gitignore, in which `{a,b}` stands for either."""
    if not glob:
        return lambda _: True
    before, _, rest = glob.removeprefix("./").partition("{")
    choices, closed, after = rest.partition("}")
    globs = [before + each + after for each in choices.split(",")] if closed else [before + rest]
    if glob.startswith("!"):  # It takes away from all files.
        globs = ["*", *globs]
    return matcher(globs)


def _around(line: bytes, at: int) -> str:
    if len(text := line.decode().strip()) <= _LONGEST_LINE:
        return text
    start = max(len(line[:at].decode(errors="ignore").lstrip()) - _BEFORE_A_MATCH, 0)
    end = start + _LONGEST_LINE
    before = "…" if start else ""
    after = "…" if end < len(text) else ""
    return before + text[start:end] + after
