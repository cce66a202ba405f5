"""The content of a file, an attachment or a page, as a tool gives it to a model."""

import asyncio
import re

from shunter.base.encoding import BinaryData, Decoded, decode
from shunter.documents import reading
from shunter.documents.kinds import Kind, kind_of

from ..tools.base import Result, ToolError

_ROOM_FOR_NOTES = 200
_LINE_NUMBER = re.compile(r"(?m)^\d+\t")
_AS_CELLS = "[A notebook, shown as cells. In its file, each line of a cell is a JSON string.]"


def text_in(data: bytes, name: str) -> Decoded:
    try:
        return decode(data, repr(name))
    except BinaryData as error:
        raise ToolError(f"Refused: {error}") from None


async def document_in(data: bytes, name: str, kind: Kind) -> reading.Document:
    try:
        return await reading.read(data, name, kind)
    except reading.Unreadable as error:
        raise ToolError(str(error)) from None


async def shown(
    data: bytes, name: str, lines: tuple[int, int | None], limit: int, *, is_source: bool
) -> Result:
    """An image; or of a text, as much of the range of lines as the limit allows.

    A project's own file `is_source`: it can be edited, so its lines get numbers.
    """
    kind = kind_of(data, name, is_source=is_source)
    if kind is None:
        return await asyncio.to_thread(_plain, data, name, lines, limit, numbered=is_source)
    try:
        document = await document_in(data, name, kind)
    except ToolError:
        if kind != "notebook":
            raise
        # One with a merge's conflict in it is still text, which somebody has to mend.
        return await asyncio.to_thread(_plain, data, name, lines, limit, numbered=is_source)
    if kind == "image":
        return Result(text=f"{name} is an image.", images=(document.text,))
    notes = [_AS_CELLS] if kind == "notebook" and is_source else []
    if document.gaps:
        notes.append(f"[{document.gaps_in_words}]")
    text = excerpt(document.text, name, *lines, limit - sum(map(len, notes)))
    return Result(text="\n".join([*notes, text]))


def _plain(
    data: bytes, name: str, lines: tuple[int, int | None], limit: int, *, numbered: bool
) -> Result:
    text, encoding = text_in(data, name)
    if numbered and "\n" in text.rstrip("\n"):
        text = _with_line_numbers(text)
    return Result(text=with_encoding(excerpt(text, name, *lines, limit), encoding))


def _with_line_numbers(text: str) -> str:
    lines = text.removesuffix("\n").split("\n")
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, 1))


def without_line_numbers(text: str) -> str:
    """Strip the line numbers from a text that a model has copied from a read."""
    return _LINE_NUMBER.sub("", text)


def excerpt(text: str, name: str, start: int, end: int | None, limit: int) -> str:
    lines, start = text.removesuffix("\n").split("\n"), int(start)
    if start > len(lines):
        raise ToolError(f"{name!r} has only {len(lines)} lines.")
    if end is not None and end < start:
        raise ToolError("end_line is before start_line.")
    whole = "\n".join(text.split("\n")[start - 1 : end and int(end)])
    if len(whole) <= (room := limit - _ROOM_FOR_NOTES):
        return whole
    given = whole[:room].rpartition("\n")[0]
    if not given:
        more = f" The next has start_line={start + 1}." if start < len(lines) else ""
        return f"{whole[:room]}\n[Line {start:,} goes on. search_files shows any part of it.{more}]"
    last = start + given.count("\n")
    return f"{given}\n[Lines {start}-{last} of {len(lines):,}. Go on with start_line={last + 1}.]"


def with_encoding(text: str, encoding: str | None) -> str:
    return f"[This file is in {encoding}.]\n{text}" if encoding else text
