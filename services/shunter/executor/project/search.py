"""Finds lines in files. RE2 takes linear time, whatever pattern a model writes."""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress

import re2

from shunter.base.globs import matcher
from shunter.base.text import sanitise
from shunter_schemas.attachments import image_type

from ..tools.base import ToolError
from .contents import text_in

MOST_MATCHES = 200
_LONGEST_LINE = 300
_BEFORE_A_MATCH = 100

_OPTIONS = re2.Options()
_OPTIONS.case_sensitive, _OPTIONS.log_errors, _OPTIONS.never_nl = False, False, True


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

    def matches(self, data: bytes, name: str) -> Iterator[str]:
        """A line of the result for each line that matches. None for a file that is no text."""
        if image_type(name):
            return
        if not data.isascii() or b"\0" in data or b"\r" in data or data.startswith(b"%PDF-"):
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
