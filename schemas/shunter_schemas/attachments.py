"""Files that come with a task, and references to the images in its events."""

import base64
import binascii
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import ConfigDict, Field, field_validator

from .base import Model, sparse
from .limits import MAX_IMAGE_BYTES

IMAGE_SCHEME = "shunter:"
"""A task's prompt has no image's data, but `shunter:TASK/LANE/NAME`. Its own TASK is empty."""
ATTACHMENTS = "attachments"

_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_IMAGE_TYPES |= {".heic": "heic", ".heif": "heif", ".avif": "avif", ".bmp": "bmp"}
_IMAGE_TYPES |= {".tif": "tiff", ".tiff": "tiff"}


def image_type(name: str) -> str | None:
    """The media type that the name claims, if it is an image's."""
    kind = _IMAGE_TYPES.get(PurePosixPath(name).suffix.lower())
    return kind and f"image/{kind}"


class AttachedFile(Model):
    """A file, as it is handed in with a task."""

    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, Field(min_length=1, max_length=200)]
    """Its suffix says what kind of file it is."""
    data: str
    """In base64."""

    @property
    def content(self) -> bytes:
        return base64.b64decode(self.data)

    @property
    def problem(self) -> str | None:
        if image_type(self.name) and len(self.content) > MAX_IMAGE_BYTES:
            return f'the image "{self.name}" is larger than the limit of 5 MB'
        return None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name in (".", "..") or any(sign in "/\\" or sign < " " for sign in name):
            raise ValueError("give the file's own name, without a folder")
        return name

    @field_validator("data")
    @classmethod
    def _check_data(cls, data: str) -> str:
        try:
            base64.b64decode(plain := "".join(data.split()), validate=True)
        except (binascii.Error, ValueError):
            raise ValueError("it is not base64. Give it without a data: prefix") from None
        return plain


class Attachment(Model):
    """Names an attached file. Its data is in its task's first event."""

    name: str
    task: str = sparse("")
    """Empty for the task's own."""

    @property
    def path(self) -> str:
        return f"{ATTACHMENTS}/{self.name}"
