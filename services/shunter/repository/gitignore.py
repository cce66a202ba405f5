"""Finds the files that git ignores, or would ignore if the folder were a repository."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from shunter.base.coalescing import Coalescer

from .git import GitError, names_in, place_in_repository, read_only

OUTERMOST = ("--others", "--ignored", "--exclude-standard", "--directory")
_LISTINGS = Coalescer[bytes]()


async def ignored(root: Path, paths: Iterable[str]) -> set[str]:
    """Those of the paths that are ignored. They need not exist. A tracked file is never ignored."""
    asked: dict[str, str] = {}
    nested: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        # git answers for no path beyond a link, and a nested repository has rules of its own.
        asked[path] = (boundary := _boundary(root, path)) or path
        if boundary and not (root / boundary).is_symlink():
            nested[boundary].append(path.removeprefix(f"{boundary}/"))
    matching = await _check_ignore(root, set(asked.values()))
    found = {path for path, name in asked.items() if name in matching}
    for folder in nested.keys() - matching:
        found |= {f"{folder}/{path}" for path in await ignored(root / folder, nested[folder])}
    return found


async def own_entries(root: Path) -> set[str]:
    """What a commit of the folder would hold. A nested repository is one entry."""
    listing = partial(_git, root, "ls-files", "-z", "-co", "--exclude-standard")
    return set(names_in(await _LISTINGS.get((asyncio.get_running_loop(), root), listing)))


async def files(root: Path, also: Iterable[str] = ()) -> list[str]:
    """Every file that is not ignored, or that matches a pattern in `also`."""
    listed = [*await own_entries(root)]
    if patterns := [f"--exclude={pattern}" for pattern in _from_top(also, await _place(root))]:
        listed += names_in(await _git(root, "ls-files", "-z", "-oi", *patterns))
    found: list[str] = []
    for name in {name.rstrip("/") for name in listed}:
        if _is_repository(root / name):
            found += (f"{name}/{inner}" for inner in await files(root / name))
        else:
            found.append(name)
    return sorted(found)


async def outermost(root: Path) -> list[str]:
    """What is ignored, without a look into ignored folders. Their paths end in a slash."""
    return names_in(await _git(root, "ls-files", "-z", *OUTERMOST))


def _from_top(patterns: Iterable[str], place: str | None) -> list[str]:
    """git anchors a pattern at the top of the repository, which may lie above the project."""
    anchored = (p for p in patterns if not p.startswith("!"))
    return [f"/{place or ''}{p.lstrip('/')}" if "/" in p.rstrip("/") else p for p in anchored]


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(f"{folder}/.git") and not folder.is_symlink()


def _boundary(root: Path, path: str) -> str | None:
    for folder in reversed(PurePath(path).parents[:-1]):
        if (root / folder).is_symlink() or _is_repository(root / folder):
            return str(folder)
    return None


async def _check_ignore(root: Path, names: set[str]) -> set[str]:
    if await place_in_repository(root) is None:  # Spares most plain folders the start of git.
        folders = {folder for name in names for folder in PurePath(name).parents}
        if not any((root / folder / ".gitignore").exists() for folder in folders):
            return set()
    listing = b"".join(os.fsencode(f"./{name}\0") for name in names)
    try:
        found = await _git(root, "check-ignore", "-z", "--stdin", stdin=listing)
    except GitError as error:
        if error.status != 1:  # 1 says that none is ignored.
            raise
        return set()
    return {name.removeprefix("./") for name in names_in(found)}


async def _place(root: Path) -> str | None:
    """None also for a folder that the repository around it ignores as a whole."""
    if place := await place_in_repository(root):
        try:
            await read_only(root, "check-ignore", "--quiet", ".")
        except GitError:
            return place
        return None
    return place


async def _git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    if await _place(root) is not None:
        return await read_only(root, *arguments, stdin=stdin)
    with TemporaryDirectory(prefix="shunter-") as empty:
        _make_repository(Path(empty))
        outside = (f"--git-dir={empty}", "--work-tree=.")
        return await read_only(root, *outside, *arguments, stdin=stdin)


def _make_repository(folder: Path) -> None:
    """All that an empty one needs. `git init` would be one more process."""
    (folder / "objects").mkdir()
    (folder / "refs").mkdir()
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
