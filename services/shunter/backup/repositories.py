"""Copies the projects' mirrors."""

import asyncio
import shutil
from functools import partial
from pathlib import Path

from shunter.base.errors import SetupError
from shunter.repository.mirror import mirror_lock

_TRIES = 3
_MADE_AGAIN = ("trees", "tree", "worktrees", "histories")
"""Checkouts for reading, and packs for commands."""


async def save(source: Path, target: Path) -> None:
    for mirror in await asyncio.to_thread(lambda: sorted(source.glob("*/mirror.git"))):
        async with mirror_lock(mirror.parent):
            await asyncio.to_thread(_copy_whole, mirror.parent, target / mirror.parent.name)


async def load(source: Path, target: Path, *, replace: bool) -> None:
    """With `replace`, the folders of these mirrors are what an unfinished restore has left."""
    for mirror in await asyncio.to_thread(lambda: sorted(source.glob("*"))):
        if replace:  # Git's objects are read-only, so they can't be copied over.
            await asyncio.to_thread(shutil.rmtree, target / mirror.name, True)
        copy = partial(shutil.copytree, symlinks=True, dirs_exist_ok=True)
        await asyncio.to_thread(copy, mirror, target / mirror.name)


def _copy_whole(source: Path, target: Path) -> None:
    """Git packs objects in the background, and then files vanish under the copy."""

    def ignored(folder: str, _: list[str]) -> tuple[str, ...]:
        return _MADE_AGAIN if Path(folder) in (source, source / "mirror.git") else ()

    for _ in range(_TRIES):
        try:
            shutil.copytree(source, target, symlinks=True, ignore=ignored)
            return
        except shutil.Error as error:
            cause = error.args[0][0][2]
            shutil.rmtree(target)
    raise SetupError(f"Can't copy {source}: {cause}.")
