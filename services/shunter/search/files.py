"""The index of a folder's files, which knows those that have changed since it read them."""

import threading
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from .passages import Passage, key_of, split
from .words import WordIndex


class FileText(NamedTuple):
    stamp: Hashable
    """A value that changes whenever the file does, such as its size and times."""
    text: str


class _Indexed(NamedTuple):
    stamp: Hashable
    digest: str
    keys: tuple[str, ...]


class FileIndex:
    """Its methods block, and are safe in any thread."""

    def __init__(self) -> None:
        self.words = WordIndex()
        self.lock = threading.RLock()
        self._files: dict[str, _Indexed] = {}

    def has(self, path: str, stamp: Hashable) -> bool:
        known = self._files.get(path)
        return known is not None and known.stamp == stamp

    def keep_only(self, stamps: Mapping[str, Hashable]) -> list[str]:
        """Drop every other file. Gives those of these that are new or have changed."""
        with self.lock:
            gone = self._files.keys() - stamps.keys()
            self.words.replace(dict.fromkeys(gone, ()))
            for path in gone:
                del self._files[path]
            return [path for path, stamp in stamps.items() if not self.has(path, stamp)]

    def put(self, files: Mapping[str, FileText]) -> None:
        with self.lock:
            changed: dict[str, list[Passage]] = {}
            indexed = {}
            for path, (stamp, text) in files.items():
                digest, known = key_of(text), self._files.get(path)
                if known and known.digest == digest:
                    indexed[path] = known._replace(stamp=stamp)
                    continue
                changed[path] = split(path, text)
                indexed[path] = _Indexed(stamp, digest, tuple(each.key for each in changed[path]))
            self.words.replace(changed)
            self._files.update(indexed)

    def counts(self) -> tuple[int, int]:
        """The files that have text, and their passages."""
        sizes = [len(file.keys) for file in list(self._files.values()) if file.keys]
        return len(sizes), sum(sizes)

    def keys(self) -> set[str]:
        return {key for file in list(self._files.values()) for key in file.keys}
