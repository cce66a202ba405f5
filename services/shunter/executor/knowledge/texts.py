"""Reads the text of a source's files. That of a document is kept, as converting one is slow."""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shunter.base.encoding import BinaryData, decode
from shunter.documents import reading
from shunter.documents.kinds import Kind, kind_of
from shunter.search.passages import key_of
from shunter_schemas.attachments import image_type

from ..project.folder import Project
from ..tools.base import ToolError


class Read(NamedTuple):
    text: str = ""
    problem: str | None = None


class _Unconverted(NamedTuple):
    data: bytes
    kind: Kind


class Texts:
    def __init__(self, kept: Path | None) -> None:
        self._kept = kept

    async def of(self, folder: Project, paths: list[str]) -> dict[str, Read]:
        """An image or another binary file has no text, and that is no problem."""
        found = await asyncio.to_thread(lambda: {path: self._read(folder, path) for path in paths})
        # One at a time, so that goals keep their share of the converters.
        return {
            path: each if isinstance(each, Read) else await self._convert(path, each)
            for path, each in found.items()
        }

    def keep_only(self, paths: Iterable[str]) -> None:
        if self._kept and self._kept.exists():
            wanted = set(map(key_of, paths))
            for file in self._kept.iterdir():
                if file.name not in wanted:
                    file.unlink(missing_ok=True)

    def _read(self, folder: Project, path: str) -> Read | _Unconverted:
        if image_type(path):
            return Read()
        try:
            data = folder.unlinked_content(path)
            if kind := kind_of(data, path):
                return self._earlier(path, data) or _Unconverted(data, kind)
            return Read(decode(data, path).text)
        except BinaryData:
            return Read()
        except ToolError as error:
            return Read(problem=str(error))
        except OSError as error:
            return Read(problem=f"{path!r} can't be read: {error.strerror}.")

    def _earlier(self, path: str, data: bytes) -> Read | None:
        if self._kept:
            with suppress(OSError, ValueError):
                digest, *read = json.loads((self._kept / key_of(path)).read_bytes())
                if digest == hashlib.sha256(data).hexdigest():
                    return Read(*read)
        return None

    async def _convert(self, path: str, file: _Unconverted) -> Read:
        try:
            document = await reading.read(file.data, path, file.kind)
        except reading.Unreadable as error:
            return Read(problem=str(error))
        read = Read(document.text, f"{path!r}: {document.gaps_in_words}" if document.gaps else None)
        with suppress(OSError):  # Then it is converted again after the next start.
            await asyncio.to_thread(self._keep, path, file.data, read)
        return read

    def _keep(self, path: str, data: bytes, read: Read) -> None:
        if self._kept:
            self._kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = self._kept / uuid.uuid4().hex
            draft.write_text(json.dumps([hashlib.sha256(data).hexdigest(), *read]), "utf-8")
            draft.rename(self._kept / key_of(path))
