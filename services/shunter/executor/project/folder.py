"""A project's folder, read-only. No path leads out of it, or to a file that is withheld."""

import asyncio
import os
import re
import stat
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from shunter.base.encoding import BinaryData, decode
from shunter.documents.kinds import kind_of
from shunter.prompting import project_rules
from shunter.repository import gitignore
from shunter.repository.git import names_in, pathspecs, read_only
from shunter.repository.secret_files import SecretFiles
from shunter_schemas.attachments import image_type
from shunter_schemas.coding import some_of
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from ..tools.base import ToolError
from .contents import text_in, with_encoding
from .search import MOST_MATCHES, Findings, Query, selector

_READMES = ("readme", "readme.md", "readme.rst", "readme.txt")
_IGNORED, _SECRET = "git ignores it", "its name is that of a secret file"
_LIST_THEM = "Use list_files to see what there is."
_MOST_ENTRIES, _DEEPEST = 1000, 32
_MOST_NEW_FILES = 50
_DOCUMENT_SECONDS = 20
_OVERVIEW_ENTRIES = 60
_OVERVIEW_README = 1000


class Stamp(NamedTuple):
    """It changes whenever its file does."""

    size: int
    inode: int
    times: tuple[int, int]


class Project:
    def __init__(
        self,
        name: str,
        path: Path,
        readable: Iterable[str] = (),
        since: str = "HEAD",
        table: str = "projects",
    ) -> None:
        """`since` is the commit that a diff begins at by default. `table` has it in the config."""
        self._table = table
        self.name = name
        self._since = since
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
        real = Path(os.path.realpath(self._meant_by(path)))
        if not real.is_relative_to(self.root):
            raise ToolError(f"Refused: {path!r} is outside the project. Use a relative path.")
        # Git's own files hold the credentials of remotes.
        if ".git" in (part.lower() for part in real.relative_to(self.root).parts):
            raise ToolError("Refused: git's own files are not readable. Use git_log or git_diff.")
        return real

    def _meant_by(self, path: str) -> Path:
        """The path that a model means by "/src/main.py", or by "/home/me/app/src/main.py"."""
        if (from_root := self.root / path.lstrip("/")).exists():
            return from_root
        given = self.root / path
        if given.is_relative_to(self.root) or os.path.lexists(given.parent):
            return given
        ends = range(-min(len(given.parts) - 1, _DEEPEST), 0)
        tails = (self.root.joinpath(*given.parts[start:]) for start in ends)
        return next((tail for tail in tails if tail.exists()), given)

    async def check(self, path: str) -> Path:
        """The real place of `path`. Raises ToolError if a task may not see it."""
        real = self.locate(path)
        name = self._name_of(real)
        reasons = await self._withheld([name]) if real != self.root else {}
        as_named = str(self._meant_by(path)).removeprefix(f"{self.root}/")
        if not real.is_dir() and as_named in self._secret:  # A link has two names.
            reasons[name] = _SECRET
        if reasons and not (real.is_dir() and await self._allows_inside(name)):
            raise ToolError(f"Refused: {path!r} is withheld, as {reasons[name]}. {self._to_allow}")
        return real

    async def check_files(self, paths: Iterable[str]) -> None:
        """Raise ToolError if one of the paths is a file of the project that a task may not see."""
        for file in filter(None, map(self._file_at, paths)):
            await self.check(file)

    async def overview(self, limit: int) -> str:
        """The overview of the project that a goal gets before its first tool call."""
        entries, note = await self._entries(self.root)
        listing = at_most(entries, _OVERVIEW_ENTRIES, "entries")
        parts = [_lines(f'Project "{self.name}" holds:', listing, note)]
        if name := next((name for name in entries if name.lower() in _READMES), None):
            with suppress(ToolError, OSError):
                start = (await self._text(name))[: min(limit // 32, _OVERVIEW_README)]
                parts.append(f"{name} begins:\n{start}")
        return "\n\n".join(parts)

    async def names(self) -> list[str]:
        """Those of all files that git doesn't ignore. Secret files are among them."""
        return await self._files(self.root)

    async def rules(self, names: list[str], limit: int) -> str:
        """The project's rules for agents, from those of these files that have some."""
        rules = {}
        for name in project_rules.among(names):
            with suppress(ToolError, OSError):
                if name not in self._secret and await self._may_follow(name):
                    rules[name] = await self._text(name)
        return await asyncio.to_thread(project_rules.told, rules, limit // 2)

    async def not_withheld(self, names: Iterable[str]) -> list[str]:
        withheld = await self._withheld(names := list(names))
        return [name for name in names if name not in withheld]

    def stamps(self, names: list[str]) -> dict[str, Stamp]:
        """The stamps of those that are plain files and no secrets. This blocks."""
        stamps = {}
        for name in self._visible(names):
            with suppress(OSError, UnicodeError):
                about = os.lstat(f"{self.root}/{name}".encode())
                if stat.S_ISREG(about.st_mode):
                    times = about.st_mtime_ns, about.st_ctime_ns
                    stamps[name] = Stamp(about.st_size, about.st_ino, times)
        return stamps

    def unlinked_content(self, name: str) -> bytes:
        """The content of a file that has a stamp. This blocks."""
        if self._file_at(name) != name:
            raise ToolError(f"{name!r} is behind a link.")
        return _content(self.root / name, name)

    async def read(self, path: str) -> bytes:
        if not (file := await self.check(path)).is_file():
            raise ToolError(await self.no_file(path))
        return await asyncio.to_thread(_content, file, path)

    async def list_files(self, path: str = ".", glob: str | None = None) -> str:
        if not (folder := await self.check(path)).is_dir():
            raise ToolError(f"{path!r} is not a folder of the project. {await self._like(path)}")
        if glob:
            names = await self.matching(folder, glob)
            return at_most(names, _MOST_ENTRIES, "files") or "No file matches."
        entries, note = await self._entries(folder)
        return _lines(at_most(entries, _MOST_ENTRIES, "entries"), note) or "The folder is empty."

    async def search(self, query: Query, path: str = ".", glob: str | None = None) -> Findings:
        if not (place := await self.check(path)).exists():
            raise ToolError(await self.no_file(path))
        findings, documents = Findings(), list[str]()
        rest = iter(await self._files(place, glob))
        # In slices, so that a cancel needn't wait for the whole search.
        while len(findings.lines) <= MOST_MATCHES and (some := list(islice(rest, 1000))):
            for name, lines in await asyncio.to_thread(self._search, some, query):
                if name in self._secret or not await self._may_follow(name):
                    continue
                if lines is None:
                    documents.append(name)
                else:
                    findings.lines += lines
        findings.add(await self._search_documents(documents, query))
        return findings

    async def _search_documents(self, names: list[str], query: Query) -> Findings:
        """What has been read is remembered, so the next search gets further in its time."""
        findings, left = Findings(), deque(names)

        async def search_next() -> None:
            while left and len(findings.lines) <= MOST_MATCHES and time.monotonic() < ends:
                name = left.popleft()
                with suppress(ToolError, OSError):
                    data = await asyncio.to_thread(_content, self.root / name, name)
                    findings.add(await query.in_file(data, name, is_source=True))

        ends = time.monotonic() + _DOCUMENT_SECONDS
        await asyncio.gather(search_next(), search_next())
        if left and len(findings.lines) <= MOST_MATCHES:
            findings.unread.append(f"There was no time for {some_of(list(left))}.")
        return findings

    async def hides_any(self) -> bool:
        if await gitignore.outermost(self.root):
            return True
        names = await gitignore.files(self.root)
        return await asyncio.to_thread(lambda: len(self._visible(names)) < len(names))

    async def _files(self, place: Path, glob: str | None = None) -> list[str]:
        """The files at or below the place that git doesn't ignore. Secret files are among them."""
        prefix, wanted = "" if place == self.root else self._name_of(place), selector(glob)
        every = await gitignore.files(self.root, also=self._secret.readable)
        if prefix and not prefix.endswith("/"):
            return [prefix]
        below = (name for name in every if name.startswith(prefix))
        return [name for name in below if wanted(name) or (prefix and wanted(name[len(prefix) :]))]

    async def matching(self, folder: Path, glob: str) -> list[str]:
        return await asyncio.to_thread(self._visible, await self._files(folder, glob))

    def _visible(self, names: list[str]) -> list[str]:
        return [name for name in names if name not in self._secret]

    async def _may_follow(self, name: str) -> bool:
        if self._file_at(name) == name:
            return True
        try:
            return bool(await self.check(name))
        except ToolError:
            return False

    async def _text(self, name: str) -> str:
        """The text of a file that may be shown."""
        file = await self.check(name) if (self.root / name).is_symlink() else self.root / name
        return await asyncio.to_thread(lambda: text_in(_content(file, name), name).text)

    async def editable(self, path: str) -> str:
        """The file's name in the repository. It need not exist."""
        if (file := await self.check(path)).is_dir():
            raise ToolError(f"{path!r} is a folder. Name a file.")
        folders = (folder for folder in file.parents if self.root in folder.parents)
        if any((folder / ".git").exists() for folder in folders):
            raise ToolError(f"{path!r} is in a submodule, which is a repository of its own.")
        return self._name_of(file)

    def is_link(self, path: str) -> bool:
        return self._meant_by(path).is_symlink()

    async def no_file(self, path: str) -> str:
        """An error's text, with what to try instead."""
        if (place := self.locate(path)).is_dir():
            return f"{path!r} is not a file, but a folder. It holds:\n{await self.list_files(path)}"
        what = "is not a file" if place.exists() else "does not exist"
        return f"{path!r} {what}. {await self._like(path)}"

    async def _like(self, path: str) -> str:
        stem = PurePath(path).stem.lower()
        alike = [name for name in await self._files(self.root) if stem in name.lower()][:200]
        closest = get_close_matches(path, self._visible(alike), n=3, cutoff=0)
        return f"Did you mean {' or '.join(closest)}?" if closest else _LIST_THEM

    async def git_log(self, path: str = ".", count: int = 20) -> str:
        style = ["--date=short", "--format=%h %ad %an: %s", "--no-show-signature"]
        where = pathspecs(str(self.locate(path).relative_to(self.root)))
        log = await read_only(self.root, "log", f"-{int(count)}", *style, *where)
        return log.decode(errors="replace") or "No commits."

    async def git_diff(self, path: str = ".", revision: str = "HEAD") -> str:
        revision = self._since if revision == "HEAD" else revision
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
        new = "" if ".." in revision else await self._new_files(where)
        return _lines(self._note(withheld), new, text) or "No changes."

    async def _new_files(self, where: str) -> str:
        listing = ("ls-files", "-z", "--others", "--exclude-standard", *pathspecs(where))
        names = [n for n in names_in(await read_only(self.root, *listing)) if n not in self._secret]
        listed = at_most(names, _MOST_NEW_FILES, "new files")
        return listed and f"New files, which git doesn't track yet:\n{listed}"

    @property
    def _to_allow(self) -> str:
        return f"The user can allow more in {self._table}.{self.name}.readable."

    def _file_at(self, path: str) -> str | None:
        with suppress(OSError, ValueError):
            real = Path(os.path.realpath(self.root / path))
            return str(real.relative_to(self.root)) if real.is_file() else None
        return None

    def _name_of(self, real: Path) -> str:
        name = str(real.relative_to(self.root))
        return f"{name}/" if real.is_dir() else name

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

    def _search(self, names: list[str], query: Query) -> list[tuple[str, list[str] | None]]:
        """The lines of each file that matches, and None for each document, which is read apart.

        Whether a file may be shown is asked only of these, which is far quicker.
        """
        found: list[tuple[str, list[str] | None]] = []
        for name in (name for name in names if not image_type(name)):
            with suppress(ToolError, OSError):
                data = _content(f"{self.root}/{name}", name)
                if kind_of(data, name, is_source=True):
                    found.append((name, None))
                elif lines := query.in_text(data, name):
                    found.append((name, lines))
        return found


def _content(file: Path | str, path: str) -> bytes:
    about = os.stat(file)  # noqa: PTH116 - a Path for each of many files takes as long as the search
    if not stat.S_ISREG(about.st_mode):
        raise ToolError(f"{path!r} is not a file.")
    if about.st_size > MAX_TOOL_RESULT_BYTES:
        raise ToolError(f"{path!r} is larger than the limit of 16 MB for a file.")
    with open(file, "rb", buffering=0) as opened:  # noqa: PTH123
        return opened.readall()


def _diff_as_text(patch: bytes) -> str:
    """Each file may have another encoding."""
    parts = []
    for part in filter(None, re.split(rb"(?m)^(?=diff --git )", patch)):
        header = part.partition(b"\n")[0].decode(errors="replace")
        try:
            parts.append(with_encoding(*decode(part, header)))
        except BinaryData as error:
            parts.append(f"{error}\n")
    return "".join(parts)


def _names_in(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        shown = (entry for entry in entries if entry.name != ".git")
        return sorted(
            f"{entry.name}/" if entry.is_dir(follow_symlinks=False) else entry.name
            for entry in shown
        )


def _lines(*parts: str) -> str:
    return "\n".join(filter(None, parts))


def at_most(lines: list[str], limit: int, what: str) -> str:
    more = [f"[Only the first {limit} {what} are shown.]"] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *more])
