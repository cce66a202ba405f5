"""A layer: what one command has installed, which later steps see laid over the same places."""

import os
from dataclasses import dataclass
from pathlib import Path

from shunter.base.digests import digest

_PLACE = ".place"


@dataclass(frozen=True)
class Layer:
    """Each content is the upper folder of an overlay, or a new folder or file."""

    folder: Path

    def contents(self) -> dict[Path, Path]:
        """Where each content is stored, by its place in the sandbox."""
        notes = sorted(self.folder.glob(f"*{_PLACE}"))
        return {Path(os.fsdecode(note.read_bytes())): note.with_suffix("") for note in notes}

    def add(self, place: Path) -> Path:
        """The path at which to store the content for this place."""
        self.folder.mkdir(exist_ok=True)
        content = self.folder / digest(os.fsencode(place).hex())[:8]
        content.with_suffix(_PLACE).write_bytes(os.fsencode(place))
        return content

    def drop_what_is_empty(self) -> None:
        for content in self.contents().values():
            if content.is_dir() and not _has_anything(content):
                content.with_suffix(_PLACE).unlink()


def _has_anything(folder: Path) -> bool:
    """Mount points leave empty folders and files. An overlay marks a removal with a device."""
    files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return any(file.lstat().st_size or file.is_char_device() for file in files)
