"""A project with a task's changes: a commit's tree, and the user's files that no commit holds."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shunter.repository import gitignore, snapshots

from ..tools.base import ToolError
from .folder import Project
from .search import Findings, Query


class _Uncommittable(Project):
    """The files of the user's folder that no snapshot holds.

    Those are in submodules, or large and untracked, or ignored and allowed by `readable`.
    """

    async def _files(self, place: Path, glob: str | None = None) -> list[str]:
        own = await gitignore.own_entries(self.root) - await snapshots.too_large(self.root)
        return [name for name in await super()._files(place, glob) if name not in own]

    async def below(self, path: str, glob: str | None = None) -> list[str]:
        with suppress(ToolError):
            if (place := await self.check(path)).exists():
                return self._visible(await self._files(place, glob))
        return []


class ChangedProject(Project):
    def __init__(
        self, name: str, tree: Path, readable: Iterable[str], since: str, folder: Path
    ) -> None:
        super().__init__(name, tree, readable, since)
        self._rest = _Uncommittable(name, folder, readable)

    async def read(self, path: str) -> bytes:
        return await (self._rest.read if await self._is_in_rest(path) else super().read)(path)

    async def list_files(self, path: str = ".", glob: str | None = None) -> str:
        listing = self._rest.list_files if await self._is_in_rest(path) else super().list_files
        return await listing(path, glob)

    async def search(self, query: Query, path: str = ".", glob: str | None = None) -> Findings:
        found = Findings()
        if not await self._is_in_rest(path):
            found.add(await super().search(query, path, glob))
        if await self._rest.below(path):
            found.add(await self._rest.search(query, path, glob))
        return Findings([*dict.fromkeys(found.lines)], [*dict.fromkeys(found.unread)])

    async def editable(self, path: str) -> str:
        return await (self._rest.editable if await self._is_in_rest(path) else super().editable)(
            path
        )

    async def matching(self, folder: Path, glob: str) -> list[str]:
        rest = await self._rest.below(self._name_of(folder), glob)
        return sorted({*await super().matching(folder, glob), *rest})

    async def _entries(self, folder: Path) -> tuple[list[str], str]:
        entries, note = await super()._entries(folder)
        prefix = "" if folder == self.root else self._name_of(folder)
        rest = (name.removeprefix(prefix).partition("/") for name in await self._rest.below(prefix))
        return sorted({*entries, *(entry + slash for entry, slash, _ in rest)}), note

    async def _is_in_rest(self, path: str) -> bool:
        place = self.locate(path)
        nearest = next(each for each in (place, *place.parents) if each.exists())
        if nearest.is_dir() and not any(nearest.iterdir()):  # So a tree has a submodule.
            return True
        return nearest != place and bool(await self._rest.below(path))
