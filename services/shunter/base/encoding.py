"""Turns the bytes of a user's file into text."""

from typing import NamedTuple

import chardet

from .errors import SetupError

# With every encoding on offer, a short text is often taken for a rare one.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "gb18030", "cp949"),
)


class BinaryData(SetupError):
    """The bytes are no text."""


class Decoded(NamedTuple):
    text: str
    """Its lines end in LF."""
    encoding: str | None
    """None for UTF-8."""


def decode(data: bytes, name: object) -> Decoded:
    """Raises BinaryData, whose message starts with `name`."""
    sample = data.replace(b"\x1b", b" ")  # A log in colours would count as binary.
    found = chardet.detect(sample, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    if found is None:
        raise BinaryData(f"{name} is binary data, not text.")
    text = data.decode(found, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    return Decoded(text, None if found.lower() in ("ascii", "utf-8", "utf-8-sig") else found)
