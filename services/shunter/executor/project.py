"""A project's folder, read-only. No path leads out of it."""

import asyncio
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

from shunter.runtime.git import place_in_repository, read_only
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from .tools import ToolError

_MOST_ENTRIES = 1000
_MOST_MATCHES = 200
_LONGEST_LINE = 300
_OVERVIEW_ENTRIES = 60
_OVERVIEW_README = 1000


class Project:
    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.root = path.resolve()
        if not self.root.is_dir():
            raise ToolError(
                f'The folder of project "{name}" is missing. Check projects.{name}.path.'
            )

    def locate(self, path: str) -> Path:
        """The real place of `path`, if that is inside the project."""
        if ".." in PurePath(path).parts or "\0" in path:
            raise ToolError(f'Refused: {path!r} may lead outside the project. Leave out "..".')
        # Models often write "/src/main.py" for the project's own src/main.py.
        from_root = self.root / path.lstrip("/")
        real = Path(os.path.realpath(from_root if from_root.exists() else self.root / path))
        if not real.is_relative_to(self.root):
            raise ToolError(f"Refused: {path!r} is outside the project. Use a relative path.")
        # Git's own files hold the credentials of remotes.
        if ".git" in (part.lower() for part in real.relative_to(self.root).parts):
            raise ToolError("Refused: git's own files are not readable. Use git_log or git_diff.")
        return real

    async def overview(self) -> str:
        """What a goal knows of the project before its first tool call."""
        entries = await asyncio.to_thread(self._entries, ".")
        parts = [f'Project "{self.name}" holds:\n{_at_most(entries, _OVERVIEW_ENTRIES, "entries")}']
        for name in entries:
            if name.lower() in ("readme", "readme.md", "readme.rst", "readme.txt"):
                start = (await asyncio.to_thread(self._text_or_nothing, name))[:_OVERVIEW_README]
                parts.append(f"{name} begins:\n{start}")
                break
        return "\n\n".join(parts)

    async def read_file(self, path: str, start_line: int = 1) -> str:
        text = await asyncio.to_thread(self._text, path)
        if start_line == 1:
            return text
        lines = text.split("\n")
        if start_line > len(lines):
            raise ToolError(f"{path!r} has only {len(lines)} lines.")
        return "\n".join(lines[int(start_line) - 1 :])

    async def list_files(self, path: str = ".") -> str:
        entries = await asyncio.to_thread(self._entries, path)
        return _at_most(entries, _MOST_ENTRIES, "entries") or "The folder is empty."

    async def search_files(self, query: str) -> str:
        names = iter(await self._all_files())
        matches: list[str] = []
        # In slices, so that a cancel needn't wait for the whole search.
        while len(matches) <= _MOST_MATCHES and (some := list(islice(names, 100))):
            matches += await asyncio.to_thread(self._search, some, query.casefold())
        return _at_most(matches, _MOST_MATCHES, "matches") or "No matches."

    async def git_log(self, path: str = ".", count: int = 20) -> str:
        style = ["--date=short", "--format=%h %ad %an: %s", "--no-show-signature"]
        log = await read_only(
            self.root, "log", f"-{int(count)}", *style, "--", self._relative(path)
        )
        return log or "No commits."

    async def git_diff(self, path: str = ".", revision: str = "HEAD") -> str:
        where = self._relative(path)
        # Only commits: a tree or a blob could be one from outside the project's folder.
        commits = [
            await read_only(
                self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
            for name in (name or "HEAD" for name in revision.split("..", 1))
        ]
        plain = ["--no-ext-diff", "--no-textconv", "--no-color", "--relative"]
        diff = await read_only(self.root, "diff", *plain, *map(str.strip, commits), "--", where)
        return diff or "No changes."

    def _relative(self, path: str) -> str:
        return str(self.locate(path).relative_to(self.root))

    def _text(self, path: str) -> str:
        file = self.locate(path)
        if not file.is_file():
            what = "is not a file" if file.exists() else "does not exist"
            raise ToolError(f"{path!r} {what}. Use list_files to see what there is.")
        if file.stat().st_size > MAX_TOOL_RESULT_BYTES:
            raise ToolError(f"{path!r} is larger than the limit of 16 MB for a tool's result.")
        return file.read_text(encoding="utf-8-sig", errors="replace")

    def _text_or_nothing(self, path: str) -> str:
        try:
            return self._text(path)
        except (ToolError, OSError):
            return ""

    def _entries(self, path: str) -> list[str]:
        folder = self.locate(path)
        if not folder.is_dir():
            raise ToolError(f"{path!r} is not a folder of the project.")
        with os.scandir(folder) as entries:
            return sorted(
                entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "")
                for entry in entries
                if entry.name != ".git"
            )

    async def _all_files(self) -> list[str]:
        if await place_in_repository(self.root) is not None:
            listed = await read_only(self.root, "ls-files", "-z", "-co", "--exclude-standard")
            if listed:  # There are none if the repository around the project ignores it.
                return sorted(filter(None, listed.split("\0")))
        return await asyncio.to_thread(lambda: sorted(self._walk()))

    def _walk(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(self.root):
            subfolders[:] = [name for name in subfolders if name != ".git"]
            yield from (str(Path(folder, name).relative_to(self.root)) for name in files)

    def _search(self, names: list[str], query: str) -> list[str]:
        matches = (
            f"{name}:{number}: {line.strip()[:_LONGEST_LINE]}"
            for name in names
            if "\0" not in (text := self._text_or_nothing(name)) and query in text.casefold()
            for number, line in enumerate(text.split("\n"), start=1)
            if query in line.casefold()
        )
        return list(islice(matches, _MOST_MATCHES + 1))


def _at_most(lines: list[str], limit: int, what: str) -> str:
    more = [f"[Only the first {limit} {what} are shown.]"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *more])
