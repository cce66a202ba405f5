"""Releases the commits that a mirror has pinned for tasks. A pin's name starts `CLIENT.TASK`."""

import asyncio
import shutil
import time
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

from .git import GitError, git, git_bytes
from .mirror import PINNED, mirror_lock

TaskId: TypeAlias = tuple[str, str]
"""A client, and one of its tasks."""

_KEPT_SECONDS = 30 * 86400


def mirrors_in(repositories: Path) -> list[Path]:
    return sorted(pins.parent for pins in repositories.glob("*/pins"))


def idle_tasks(folder: Path) -> list[TaskId]:
    """Those that have pinned nothing for 30 days."""
    cutoff = time.time() - _KEPT_SECONDS
    tasks = _pins_by_task(folder).items()
    return [task for task, pins in tasks if all(pin.stat().st_mtime < cutoff for pin in pins)]


async def release(folder: Path, tasks: Collection[TaskId]) -> None:
    """Delete what only these tasks' pins kept. Whatever writes objects holds the same lock."""
    if _pins_by_task(folder).keys().isdisjoint(tasks):
        return
    mirror = folder / "mirror.git"
    async with mirror_lock(folder):
        by_task = _pins_by_task(folder)
        pins = [pin for task in tasks for pin in by_task.pop(task, ())]
        still_pinned = {pin.read_text() for others in by_task.values() for pin in others}
        commits = {pin.read_text() for pin in pins} - still_pinned
        deletions = "".join(f"delete {PINNED}/{pin.name}\n" for pin in pins)
        await git_bytes(mirror, "update-ref", "--stdin", stdin=deletions.encode())
        await _prune(folder, commits)
        for pin in pins:  # Last, so that a crash leaves the work to be done again.
            pin.unlink()


async def prune(folder: Path, commits: Collection[str]) -> None:
    """Delete those of these commits that no branch and no pin keeps."""
    async with mirror_lock(folder):
        await _prune(folder, commits)


async def _prune(folder: Path, commits: Collection[str]) -> None:
    mirror = folder / "mirror.git"
    unreachable = [commit for commit in commits if not await _is_on_a_ref(mirror, commit)]
    for commit in unreachable:
        await asyncio.to_thread(shutil.rmtree, folder / "trees" / commit, True)
    await git(mirror, "worktree", "prune")
    await git(mirror, "prune", "--expire=now")
    if any([await _exists(mirror, commit) for commit in unreachable]):  # It is in a pack.
        await git(mirror, "gc", "--prune=now")


def _pins_by_task(folder: Path) -> dict[TaskId, list[Path]]:
    found = defaultdict(list)
    for pin in (folder / "pins").iterdir():
        client, task, *_ = pin.name.split(".")
        found[client, task].append(pin)
    return found


async def _is_on_a_ref(mirror: Path, commit: str) -> bool:
    if not await _exists(mirror, commit):
        return False
    return bool(await git(mirror, "for-each-ref", "--count=1", "--contains", commit))


async def _exists(mirror: Path, commit: str) -> bool:
    try:
        await git(mirror, "cat-file", "-e", commit)
    except GitError:
        return False
    return True
