"""The folder of saved slots. The server writes each file, and a note beside it says what it holds.

A file without a note is never restored, so a save that is cut off harms nothing. Several queues
may share a folder, and any of them may delete a file at any time.
"""

import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError
from zlib_ng import zlib_ng as zlib

from shunter.base.paths import data_dir
from shunter.config.models import ModelConfig, ServerConfig

from ..memory import GB
from .prompts import Prompt

_PREFIX = "shunter-"
_LONGEST_SAVE = 3600
_DISK_TO_SPARE = GB
_READ_BYTES = 1 << 20


def slots_path(table: ModelConfig | ServerConfig) -> Path:
    """A server that Shunter runs itself needs no `slots_dir`."""
    return table.slots_dir or data_dir() / "slots"


class SavedSlot(BaseModel, frozen=True):
    name: str
    fingerprint: str
    """Stands for the weights, the server's build and its settings."""
    client: str
    scopes: frozenset[str]
    """The tasks and calls whose text the file holds."""
    prompt: Prompt
    called_at: float
    """The time of the last of those calls, from which the file's retention is counted."""
    tokens: int
    rewound: bool
    read_seconds: float
    """The time that the model would take to read the tokens again."""
    size: int
    checksum: int


class SlotFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._notes: dict[str, SavedSlot] = {}

    def new_name(self) -> str:
        return f"{_PREFIX}{uuid.uuid4().hex}.slot"

    def saved(self) -> list[SavedSlot]:
        """All that are there now. A note never changes, so each is read once."""
        notes = {}
        for path in self.path.glob(f"{_PREFIX}*.json"):
            with suppress(OSError, ValidationError):
                known = self._notes.get(path.name)
                note = known or SavedSlot.model_validate_json(path.read_bytes())
                if self._note_of(note.name) == path and Path(note.name).name == note.name:
                    notes[path.name] = note
        self._notes = notes
        return list(notes.values())

    def add(self, saved: SavedSlot) -> None:
        self._note_of(saved.name).write_text(saved.model_dump_json())

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        self._note_of(name).unlink(missing_ok=True)

    def remove_all(self, unwanted: Callable[[SavedSlot], bool]) -> None:
        for saved in filter(unwanted, self.saved()):
            self.remove(saved.name)

    def remove_leftovers(self, older_than: float = _LONGEST_SAVE) -> None:
        """Delete the files of saves that were cut off, and those whose note is broken."""
        whole = {Path(saved.name).stem for saved in self.saved()}
        for path in self.path.glob(f"{_PREFIX}*"):
            with suppress(FileNotFoundError):
                is_ours = path.suffix in (".slot", ".json") and path.stem not in whole
                if is_ours and path.stat().st_mtime <= time.time() - older_than:
                    path.unlink()

    def note_use(self, name: str) -> None:
        with suppress(OSError):
            self._note_of(name).touch()

    def checksum(self, name: str) -> int | None:
        """The file's checksum, or None if it can't be read. It takes a while, so use a thread."""
        checksum = 0
        try:
            with (self.path / name).open("rb") as file:
                while piece := file.read(_READ_BYTES):
                    checksum = zlib.crc32(piece, checksum)
        except OSError:
            return None
        return checksum

    def has_room_for(self, size: float) -> bool:
        """The disk may also hold the log, which must not run out of room for a mere cache."""
        return shutil.disk_usage(self.path).free - size >= _DISK_TO_SPARE

    def trim(self, limit: float) -> None:
        """Delete the files that are least worth keeping, until the rest take `limit` bytes."""
        by_worth = sorted(self.saved(), key=self._worth)
        size = sum(saved.size for saved in by_worth)
        for saved in by_worth:
            if size <= limit:
                return
            self.remove(saved.name)
            size -= saved.size

    def _worth(self, saved: SavedSlot) -> float:
        """The seconds that each byte saves. That counts for less the longer it has been unused."""
        try:
            unused = max(time.time() - self._note_of(saved.name).stat().st_mtime, 0)
        except OSError:
            return 0
        return saved.read_seconds / saved.size / (unused + 60)

    def _note_of(self, name: str) -> Path:
        return self.path / f"{Path(name).stem}.json"
