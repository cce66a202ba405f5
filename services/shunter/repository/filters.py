"""Files that git stores otherwise than the checkout has them, as with git-crypt and Git LFS.

Only the user's own config names the programs that run here, and they run in the user's checkout.
Nothing is ever decrypted.
"""

import asyncio
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from . import commits
from .git import GitError, git_bytes, listing_of, names_in, read_only

_ASK = ("check-attr", "-z", "--stdin", "filter")
_NO_DRIVER = ("unspecified", "unset", "set")
_POINTER = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_LARGEST_POINTER = 1024


class Filters:
    def __init__(self, checkout: Path | None) -> None:
        """A project with a `url` has no checkout, and so no filter."""
        self._checkout = checkout

    async def drivers(self, repository: Path, commit: str, names: Sequence[str]) -> dict[str, str]:
        """The filter of each of these files that has one, in that commit or in the checkout."""
        async with commits.scratch_index(repository, commit) as index:
            found = await git_bytes(
                repository, *_ASK, "--cached", env=index, stdin=listing_of(names)
            )
        return await self._in_checkout(names) | _drivers_in(found)

    async def write_blob(self, repository: Path, name: str, driver: str | None, data: bytes) -> str:
        """Store a file's content as the user's own git would."""
        if driver and self._checkout and await self._can_clean(self._checkout, name, driver):
            required = ("-c", f"filter.{driver}.required=true")
            store = ("hash-object", "-w", "--stdin", f"--path={name}")
            into = {"GIT_OBJECT_DIRECTORY": str(repository / "objects")}
            blob = await read_only(self._checkout, *required, *store, env=into, stdin=data)
            return blob.decode().strip()
        if driver and "strip" not in driver:  # Such as nbstripout, which only tidies a notebook.
            raise GitError(
                f'{name!r} must pass through the git filter "{driver}", which may encrypt it. '
                "It can be changed only in a project whose `path` has that filter set up."
            )
        return await commits.write_blob(repository, data)

    async def content(self, stored: bytes, largest: int) -> bytes:
        """The content for which an LFS pointer stands. Anything else is given back as it is."""
        if not (_POINTER.match(stored) and (objects := await self._lfs_objects())):
            return stored
        if (file := _object_for(objects, stored)) is None or file.stat().st_size > largest:
            raise GitError("It is in Git LFS, and is too large or has not been fetched.")
        return await asyncio.to_thread(file.read_bytes)

    async def fill(self, folder: Path, room: int) -> None:
        """Replace the LFS pointers of a fresh checkout, smallest file first, up to `room` bytes."""
        if objects := await self._lfs_objects():
            names = names_in(await git_bytes(folder, "ls-files", "-z", ":(attr:filter=lfs)"))
            filled = await asyncio.to_thread(_fill, objects, folder, names, room)
            unchanged = ("update-index", "--assume-unchanged", "-z", "--stdin")
            await git_bytes(folder, *unchanged, stdin=listing_of(filled))

    async def _in_checkout(self, names: Sequence[str]) -> dict[str, str]:
        if self._checkout is None:
            return {}
        return _drivers_in(await read_only(self._checkout, *_ASK, stdin=listing_of(names)))

    async def _can_clean(self, checkout: Path, name: str, driver: str) -> bool:
        if await self._in_checkout([name]) != {name: driver}:
            return False
        keys = names_in(await read_only(checkout, "config", "--list", "--name-only", "-z"))
        return f"filter.{driver}.clean" in keys or f"filter.{driver}.process" in keys

    async def _lfs_objects(self) -> Path | None:
        if self._checkout:
            with suppress(GitError):
                own = await read_only(self._checkout, "rev-parse", "--git-common-dir")
                objects = self._checkout / os.fsdecode(own).rstrip("\n") / "lfs" / "objects"
                return objects if objects.is_dir() else None
        return None


def _drivers_in(listing: bytes) -> dict[str, str]:
    fields = os.fsdecode(listing).split("\0")[:-1]
    pairs = zip(fields[::3], fields[2::3], strict=True)
    return {name: driver for name, driver in pairs if driver not in _NO_DRIVER}


def _object_for(objects: Path, pointer: bytes) -> Path | None:
    if not (match := _POINTER.match(pointer)):
        return None
    name = match[1].decode()
    file = objects / name[:2] / name[2:4] / name
    return file if file.is_file() else None


def _fill(objects: Path, folder: Path, names: Sequence[str], room: int) -> list[str]:
    found = []
    for name in names:
        file = folder / name
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _LARGEST_POINTER:
            continue
        if source := _object_for(objects, file.read_bytes()):
            found.append((source.stat().st_size, name, source))
    filled = []
    for size, name, source in sorted(found):
        room -= size
        if room >= 0:
            shutil.copyfile(source, folder / name)
            filled.append(name)
    return filled
