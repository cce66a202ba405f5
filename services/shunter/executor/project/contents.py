"""The content of a file, an attachment or a page, as a tool gives it to a model."""

import base64
import io
import re
from functools import lru_cache

from shunter.base.encoding import BinaryData, Decoded, decode
from shunter_schemas.attachments import image_type
from shunter_schemas.limits import MAX_IMAGE_BYTES, MAX_TOOL_RESULT_BYTES

from ..tools.base import Result, ToolError

_ROOM_FOR_NOTES = 200
_LINE_NUMBER = re.compile(r"(?m)^\d+\t")
_EMBEDDED_IMAGE = re.compile(r'("(?:image/\w+|application/pdf)": ?)"[\w+/=\\]{200,}"')


def text_in(data: bytes, name: str) -> Decoded:
    if data.startswith(b"%PDF-"):
        return Decoded(_text_of_pdf(data, name), None)
    try:
        return decode(data, repr(name))
    except BinaryData as error:
        raise ToolError(f"Refused: {error}") from None


def shown(
    data: bytes, name: str, lines: tuple[int, int | None], limit: int, *, numbered: bool
) -> Result:
    """An image; or of a text, as much of the range of lines as the limit allows."""
    if kind := image_type(name):
        if len(data) > MAX_IMAGE_BYTES:
            raise ToolError(f"{name!r} is larger than the limit of 5 MB for an image.")
        url = f"data:{kind};base64,{base64.b64encode(data).decode()}"
        return Result(text=f"{name} is an image.", images=(url,))
    text, encoding = text_in(data, name)
    if name.endswith(".ipynb"):
        text = _EMBEDDED_IMAGE.sub(r'\1"[An image is left out.]"', text)
    if numbered and "\n" in text.rstrip("\n") and not data.startswith(b"%PDF-"):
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


@lru_cache(maxsize=2)
def _text_of_pdf(data: bytes, name: str) -> str:
    import pypdf  # Few tasks need it, and every start would pay for it.

    pages, size = [], 0
    try:
        for page in pypdf.PdfReader(io.BytesIO(data)).pages:
            pages.append(page.extract_text())
            if (size := size + len(pages[-1])) > MAX_TOOL_RESULT_BYTES:
                break
    except Exception as error:  # A damaged file may raise anything.
        raise ToolError(f"The PDF {name!r} can't be read: {error}") from None
    if not any(page.strip() for page in pages):
        raise ToolError(f"The PDF {name!r} has no text. It may be a scan.")
    return "\n".join(f"[Page {number}]\n{page}" for number, page in enumerate(pages, 1))
