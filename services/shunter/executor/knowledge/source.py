"""One folder or repository, with an index of its words that follows its files."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shunter.base.cancellation import stop
from shunter.config.projects import ProjectConfig
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror
from shunter.search.files import FileIndex, FileText
from shunter.search.passages import Passage

from ..project.folder import Project, Stamp
from ..tools.base import ToolError
from .texts import Texts

_FRESH_SECONDS, _FETCH_SECONDS = 30, 900
_BYTES_AT_ONCE = 2_000_000


class Source:
    def __init__(self, name: str, table: ProjectConfig, mirror: Mirror, kept: Path | None) -> None:
        """The text of its documents is `kept` in this folder. A further project has none."""
        self.name = name
        self.table = table
        self.index = FileIndex()
        self.problem: str | None = None
        """Why its last look at the folder, or its last fetch, has failed."""
        self.unread: dict[str, str] = {}
        """A sentence for each file that can't be read, or not in full."""
        self.files_left = 0
        self.has_changed = asyncio.Event()
        self._mirror = mirror
        self._texts = Texts(kept)
        self._is_knowledge = kept is not None
        self._commit: str | None = None
        self._fetched = self._looked = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def is_refreshing(self) -> bool:
        return self._refreshing is not None and not self._refreshing.done()

    def refresh(self) -> asyncio.Task[None]:
        """Begin to take in what has changed, unless that is going on."""
        if self._refreshing is None or self._refreshing.done():
            self._looked = time.monotonic()
            self._refreshing = asyncio.create_task(self._refresh())
        return self._refreshing

    async def settle(self, seconds: float) -> None:
        """Wait so long at most for an index that is up to date."""
        if self.is_refreshing or time.monotonic() - self._looked > _FRESH_SECONDS:
            done, _ = await asyncio.wait([self.refresh()], timeout=seconds)
            for task in done:
                task.result()

    async def close(self) -> None:
        if self._refreshing:
            await stop(self._refreshing)

    async def folder(self) -> Project:
        """Raises ToolError or GitError."""
        place = self.table.path
        if not self.table.follows_checkout:
            self._commit = self._commit or await self._mirror.latest()
            place = await self._mirror.tree(self._commit)
        if place is None or not place.is_dir():
            raise ToolError(f'The folder of "{self.name}" is missing.')
        table = "knowledge" if self._is_knowledge else "projects"
        return Project(self.name, place, self.table.readable, table=table)

    async def outdated(self, passages: Iterable[Passage]) -> set[str]:
        """The files of these passages that have changed, have gone, or are withheld by now."""
        paths = {passage.path for passage in passages}
        if not paths:
            return paths
        folder = await self.folder()
        stamps = await asyncio.to_thread(folder.stamps, await folder.not_withheld(paths))
        return {path for path in paths if not self.index.has(path, stamps.get(path))}

    async def _refresh(self) -> None:
        try:
            problem = await self._fetch_if_due()
            await self._read_changes(await self.folder())
            self.problem = problem
        except (ToolError, GitError, OSError) as error:
            self.problem = str(error)
        finally:
            self.files_left = 0

    async def _fetch_if_due(self) -> str | None:
        """While its origin can't be reached, a repository is searched as it was."""
        if self.table.follows_checkout or time.monotonic() - self._fetched < _FETCH_SECONDS:
            return None
        try:
            self._commit, self._fetched = await self._mirror.latest(), time.monotonic()
        except GitError as error:
            with suppress(GitError):
                self._commit = self._commit or await self._mirror.last_fetched()
            if self._commit is None:
                raise
            return str(error)
        return None

    async def _read_changes(self, folder: Project) -> None:
        stamps = await asyncio.to_thread(folder.stamps, await folder.names())
        before = self.index.counts()
        stale = await asyncio.to_thread(self.index.keep_only, stamps)
        self.unread = {path: why for path, why in self.unread.items() if path in stamps}
        self.files_left = len(stale)
        for some in _in_batches(stale, stamps):
            read = await self._texts.of(folder, some)
            texts = {path: FileText(stamps[path], read[path].text) for path in some}
            await asyncio.to_thread(self.index.put, texts)
            for path in some:
                self.unread.pop(path, None)
                if problem := read[path].problem:
                    self.unread[path] = problem
            self.files_left -= len(some)
        if stale or before != self.index.counts():
            await asyncio.to_thread(self._texts.keep_only, stamps)
            self.has_changed.set()


def _in_batches(paths: list[str], stamps: dict[str, Stamp]) -> Iterable[list[str]]:
    """The small files come first, so that most can soon be searched."""
    batch: list[str] = []
    size = 0
    for path in sorted(paths, key=lambda path: stamps[path].size):
        batch.append(path)
        size += stamps[path].size
        if size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
