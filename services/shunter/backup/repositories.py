"""Copies the projects' mirrors."""

import asyncio
import shutil
from pathlib import Path

from shunter.base.errors import SetupError
from shunter.repository.mirror import mirror_lock

_TRIES = 3
_MADE_AGAIN = ("trees", "tree", "worktrees")
"""Checkouts for reading."""


async def save(source: Path, target: Path) -> None:
    for mirror in await asyncio.to_thread(lambda: sorted(source.glob("*/mirror.git"))):
        async with mirror_lock(mirror.parent):
            await asyncio.to_thread(_copy_whole, mirror.parent, target / mirror.parent.name)


async def load(source: Path, target: Path) -> None:
    if await asyncio.to_thread(source.exists):
        await asyncio.to_thread(shutil.copytree, source, target, symlinks=True, dirs_exist_ok=True)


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
