"""Tells what kind of file some bytes are."""

from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from shunter_schemas.attachments import image_type

Kind: TypeAlias = Literal["pdf", "word", "sheets", "slides", "html", "notebook", "image", "other"]

_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".docx", ".docm", ".dotx"), "word"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "sheets"),
    **dict.fromkeys((".pptx", ".pptm"), "slides"),
    **dict.fromkeys((".doc", ".odt", ".ppt", ".odp", ".epub", ".pages", ".numbers"), "other"),
}
_CONTAINERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def kind_of(data: bytes, name: str, *, is_source: bool = False) -> Kind | None:
    """None for plain text, or for data of no known kind. As `source`, HTML is plain text."""
    suffix = PurePosixPath(name).suffix.lower()
    if data.startswith(b"%PDF-"):
        return "pdf"
    if image_type(name):
        return "image"
    if suffix == ".ipynb":
        return "notebook"
    if suffix in (".html", ".htm") and not is_source:
        return "html"
    return _BY_SUFFIX.get(suffix) if data.startswith(_CONTAINERS) else None
