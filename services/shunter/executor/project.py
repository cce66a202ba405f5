"""A project's folder, read-only. No path leads out of it, or to a file that is withheld."""

import asyncio
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath

from shunter.base.encoding import BinaryData, Decoded, decode
from shunter.base.git import names_in, pathspecs, read_only
from shunter.rules.secret_files import SecretFiles
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from . import gitignore
from .tools import ToolError

_READMES = ("readme", "readme.md", "readme.rst", "readme.txt")
_IGNORED, _SECRET = "git ignores it", "its name is that of a secret file"
_MOST_ENTRIES = 1000
_MOST_MATCHES = 200
_LONGEST_LINE = 300
_OVERVIEW_ENTRIES = 60
_OVERVIEW_README = 1000


class Project:
    def __init__(self, name: str, path: Path, readable: Iterable[str] = ()) -> None:
        self.name = name
        self._secret = SecretFiles(readable)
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

    async def check(self, path: str) -> Path:
        """The real place of `path`. Raises ToolError if a task may not see it."""
        real = self.locate(path)
        name = self._name_of(real)
        reasons = await self._withheld([name]) if real != self.root else {}
        if not real.is_dir() and path.lstrip("/") in self._secret:  # A link has two names.
            reasons[name] = _SECRET
        if reasons and not (real.is_dir() and await self._allows_inside(name)):
            raise ToolError(f"Refused: {path!r} is withheld, as {reasons[name]}. {self._to_allow}")
        return real

    async def check_files(self, paths: Iterable[str]) -> None:
        """The same for those of the paths that are files of the project. Others may be anything."""
        for file in filter(None, map(self._file_at, paths)):
            await self.check(file)

    async def overview(self) -> str:
        """The overview of the project that a goal gets before its first tool call."""
        entries, note = await self._entries(self.root)
        listing = _at_most(entries, _OVERVIEW_ENTRIES, "entries")
        parts = [_lines(f'Project "{self.name}" holds:', listing, note)]
        if name := next((name for name in entries if name.lower() in _READMES), None):
            with suppress(ToolError, OSError):
                file = (
                    await self.check(name) if (self.root / name).is_symlink() else self.root / name
                )
                start = (await asyncio.to_thread(_text, file, name)).text[:_OVERVIEW_README]
                parts.append(f"{name} begins:\n{start}")
        return "\n\n".join(parts)

    async def read_file(self, path: str, start_line: int = 1) -> str:
        text, encoding = await asyncio.to_thread(_text, await self.check(path), path)
        lines = text.split("\n")
        if start_line > len(lines):
            raise ToolError(f"{path!r} has only {len(lines)} lines.")
        return _with_encoding("\n".join(lines[int(start_line) - 1 :]), encoding)

    async def list_files(self, path: str = ".") -> str:
        if not (folder := await self.check(path)).is_dir():
            raise ToolError(f"{path!r} is not a folder of the project.")
        entries, note = await self._entries(folder)
        return _lines(_at_most(entries, _MOST_ENTRIES, "entries"), note) or "The folder is empty."

    async def search_files(self, query: str) -> str:
        every = await gitignore.files(self.root, also=self._secret.readable)
        names, links = await asyncio.to_thread(self._searchable, every)
        skipped = len(names) + len(links) < len(every) or await gitignore.ignores_any(self.root)
        for link in links:
            with suppress(ToolError):
                await self.check(link)
                names.append(link)
        matches: list[str] = []
        rest = iter(sorted(names))
        # In slices, so that a cancel needn't wait for the whole search.
        while len(matches) <= _MOST_MATCHES and (some := list(islice(rest, 100))):
            matches += await asyncio.to_thread(self._search, some, _folded(query))
        note = "[Files that git ignores, and secret files, are not searched.]"
        return _at_most(matches, _MOST_MATCHES, "matches") or _lines("No matches.", note * skipped)

    async def git_log(self, path: str = ".", count: int = 20) -> str:
        style = ["--date=short", "--format=%h %ad %an: %s", "--no-show-signature"]
        where = pathspecs(str(self.locate(path).relative_to(self.root)))
        log = await read_only(self.root, "log", f"-{int(count)}", *style, *where)
        return log.decode(errors="replace") or "No commits."

    async def git_diff(self, path: str = ".", revision: str = "HEAD") -> str:
        where = str((await self.check(path)).relative_to(self.root))
        # Only commits: a tree or a blob could be one from outside the project's folder.
        commits = [
            await read_only(
                self.root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}"
            )
            for name in (name or "HEAD" for name in revision.split("..", 1))
        ]
        diff = ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short"]
        diff += ["--relative", *(commit.decode().strip() for commit in commits)]
        listing = ("--name-only", "--no-renames", "-z")
        names = names_in(await read_only(self.root, *diff, *listing, *pathspecs(where)))
        withheld = await self._withheld(names)
        patch = await read_only(self.root, *diff, *pathspecs(where, without=withheld))
        text = await asyncio.to_thread(_diff_as_text, patch)
        return (self._note(withheld) + "\n" + text).lstrip("\n") or "No changes."

    @property
    def _to_allow(self) -> str:
        return f"The user can allow more in projects.{self.name}.readable."

    def _file_at(self, path: str) -> str | None:
        with suppress(OSError, ValueError):
            real = Path(os.path.realpath(self.root / path))
            return str(real.relative_to(self.root)) if real.is_file() else None
        return None

    def _name_of(self, real: Path) -> str:
        return f"{real.relative_to(self.root)}{'/' * real.is_dir()}"

    async def _withheld(self, names: list[str]) -> dict[str, str]:
        """The reason for each of these paths that is withheld. A folder's ends in a slash."""
        asked = {name.rstrip("/"): name for name in names if not self._secret.allows(name)}
        ignored = {asked[name]: _IGNORED for name in await gitignore.ignored(self.root, asked)}
        return ignored | {name: _SECRET for name in names if name in self._secret}

    async def _allows_inside(self, folder: str) -> bool:
        """Whether `readable` allows a file in a folder that is otherwise withheld."""
        readable = self._secret.readable
        every = await gitignore.files(self.root, also=readable) if readable else []
        return any(name.startswith(folder) and self._secret.allows(name) for name in every)

    def _note(self, withheld: dict[str, str]) -> str:
        counts = Counter(withheld.values())
        kinds = {_IGNORED: "that git ignores", _SECRET: "with the name of a secret file"}
        listed = " and ".join(f"{counts[why]} {kind}" for why, kind in kinds.items() if counts[why])
        return f"[Withheld: {listed}.]" if withheld else ""

    async def _entries(self, folder: Path) -> tuple[list[str], str]:
        """The entries that may be shown, and a note on the others."""
        names = await asyncio.to_thread(_names_in, folder)
        prefix = "" if folder == self.root else self._name_of(folder)
        withheld = await self._withheld([prefix + name for name in names])
        return [name for name in names if prefix + name not in withheld], self._note(withheld)

    def _searchable(self, names: list[str]) -> tuple[list[str], list[str]]:
        """Those that are no secret: the plain files, and those that are reached through a link."""
        plain: list[str] = []
        linked: list[str] = []
        for name in names:
            if name not in self._secret:
                is_plain = os.path.realpath(file := self.root / name) == str(file)
                (plain if is_plain else linked).append(name)
        return plain, linked

    def _search(self, names: list[str], query: str) -> list[str]:
        matches: list[str] = []
        for name in names:
            with suppress(ToolError, OSError):
                if query in _folded(text := _text(self.root / name, name).text):
                    lines = enumerate(text.split("\n"), start=1)
                    found = ((n, line.strip()) for n, line in lines if query in _folded(line))
                    shown = (f"{name}:{n}: {line[:_LONGEST_LINE]}" for n, line in found)
                    matches += islice(shown, _MOST_MATCHES + 1)
        return matches


def _text(file: Path, path: str) -> Decoded:
    if not file.is_file():
        what = "is not a file" if file.exists() else "does not exist"
        raise ToolError(f"{path!r} {what}. Use list_files to see what there is.")
    if file.stat().st_size > MAX_TOOL_RESULT_BYTES:
        raise ToolError(f"{path!r} is larger than the limit of 16 MB for a tool's result.")
    try:
        return decode(file.read_bytes(), repr(path))
    except BinaryData as error:
        raise ToolError(f"Refused: {error}") from None


def _diff_as_text(patch: bytes) -> str:
    """Each file may have another encoding."""
    parts = []
    for part in filter(None, re.split(rb"(?m)^(?=diff --git )", patch)):
        header = part.partition(b"\n")[0].decode(errors="replace")
        try:
            parts.append(_with_encoding(*decode(part, header)))
        except BinaryData as error:
            parts.append(f"{error}\n")
    return "".join(parts)


def _with_encoding(text: str, encoding: str | None) -> str:
    return f"[This file is in {encoding}.]\n{text}" if encoding else text


def _names_in(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if entry.name != ".git")
        return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in shown)


def _folded(text: str) -> str:
    """The same for two spellings that differ in case or in Unicode normal form."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def _at_most(lines: list[str], limit: int, what: str) -> str:
    more = [f"[Only the first {limit} {what} are shown.]"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *more])
