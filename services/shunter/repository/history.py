"""A project's history as one pack, which a clone copies far faster than git would transfer it."""

import asyncio
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from .git import TooMuchOutput, git, git_bytes, names_in
from .secret_files import SecretFiles

_KEPT_SECONDS = 600


class History(NamedTuple):
    tip: str
    folder: Path

    @property
    def is_withheld(self) -> bool:
        return not any(self.folder.iterdir())

    async def copy_into(self, clone: Path, branch: str) -> None:
        await asyncio.to_thread(shutil.copytree, self.folder, clone / ".git", dirs_exist_ok=True)
        await git(clone, "update-ref", f"refs/heads/{branch}", self.tip)


async def pack(mirror: Path, tip: str, secret: SecretFiles, folder: Path) -> None:
    """Make the folder, which stays empty if a secret file was ever committed. Older ones go."""
    await asyncio.to_thread(_make_room, draft := folder.with_name("draft"))
    if not await has_a_secret(mirror, tip, secret):
        (packs := draft / "objects" / "pack").mkdir(parents=True)
        options = ("--revs", "--delta-base-offset", "--quiet")
        await git_bytes(mirror, "pack-objects", *options, packs / "pack", stdin=f"{tip}\n".encode())
        if (shallow := mirror / "shallow").exists():
            shutil.copy(shallow, draft)
    draft.rename(folder)


async def has_a_secret(repository: Path, commits: str, secret: SecretFiles) -> bool:
    """Whether any commit of this range adds a secret file."""
    listing = ("--format=", "--name-only", "--no-renames", "--diff-filter=A", "-m", "-z")
    try:
        names = set(names_in(await git_bytes(repository, "log", *listing, commits)))
    except TooMuchOutput:
        return True
    return await asyncio.to_thread(any, (name in secret for name in names))


def _make_room(draft: Path) -> None:
    for old in draft.parent.iterdir():
        if old == draft or time.time() - old.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(old)
    draft.mkdir()
