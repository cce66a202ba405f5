"""Snapshots: commits of the user's uncommitted work, on which a task works.

A snapshot never reaches a branch. The change is taken off it when it is handed over.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import commits, gitignore
from .git import git, git_bytes, has_commits_of_its_own, listing_of, names_in, read_only
from .installed import environments_in
from .merging import merge, three_way
from .secret_files import SecretFiles

SUBJECT = "The checkout as Shunter found it"
_UNCOMMITTED = "Uncommitted work"
_LARGEST_NEW_FILE, _ALL_NEW_FILES = 1 << 20, 20 << 20
_UPDATE = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
_PLAIN_INDEX = [
    *("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"),
    *("-c", "core.safecrlf=false"),
]


class Detached(NamedTuple):
    """A change without the snapshot that it was made on."""

    base: str
    commit: str
    users_files: list[str]
    """Those whose uncommitted work had to stay, as the change makes no sense without it."""


async def take(
    mirror: Path, folder: Path, secret: SecretFiles, head: str | None, author: str
) -> str:
    """A commit of the user's folder, less secret files and untracked files that are too large.

    `head` is its last commit. Without one, the folder is no repository of its own.
    """
    if head:
        listing = ("status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules")
        changed = [line[3:] for line in names_in(await read_only(folder, *listing))]
    else:
        changed = await gitignore.files(folder)
    changed = _without_environments(folder, changed)
    if head and not changed:
        return head
    left_out = await too_large(folder)
    names = [name for name in changed if name not in secret and name not in left_out]
    listed = listing_of(await asyncio.to_thread(_without_folders, folder, names))
    async with commits.scratch_index(mirror, head) as index:
        if head:
            # The checkout's own git stores the files, so its filters encrypt them as they would.
            into = {
                "GIT_INDEX_FILE": index["GIT_INDEX_FILE"],
                "GIT_OBJECT_DIRECTORY": str(mirror / "objects"),
            }
            await read_only(folder, *_PLAIN_INDEX, *_UPDATE, env=into, stdin=listed)
        else:
            outside = (f"--git-dir={mirror}", "--work-tree=.")
            await git_bytes(folder, *outside, *_UPDATE, env=index, stdin=listed)
        tree = await commits.write_tree(mirror, index, {})
    return await of_tree(mirror, tree, head, author)


async def of_tree(mirror: Path, tree: str, parent: str | None, author: str) -> str:
    date = await commits.date_of(mirror, parent) if parent else commits.FIXED_DATE
    parents = [parent] if parent else []
    return await commits.commit(mirror, tree, parents, SUBJECT, commits.signed_by(author, date))


async def too_large(folder: Path) -> set[str]:
    """The untracked files that no snapshot holds, as the mirror would keep each of their states."""
    if await has_commits_of_its_own(folder):
        names = names_in(await read_only(folder, "ls-files", "-z", "-o", "--exclude-standard"))
    else:
        names = await gitignore.files(folder)
    names = _without_environments(folder, names)
    left_out, total = set(), 0
    for size, name in sorted(await asyncio.to_thread(_sizes, folder, names)):
        total += size
        if size > _LARGEST_NEW_FILE or total > _ALL_NEW_FILES:
            left_out.add(name)
    return left_out


async def detach(
    repository: Path, snapshot: str, change: str, signed: Mapping[str, str]
) -> Detached:
    """Move a change from its snapshot to the last commit below that."""
    base = (await git(repository, "rev-parse", f"{snapshot}^")).strip()
    alone = await three_way(repository, snapshot, base, change)
    # If the user merges the branch, they must get just what was checked.
    again = await three_way(repository, base, snapshot, alone.tree)
    lost = await commits.changed_between(repository, again.tree, change)
    needed, tree = sorted({*alone.conflicts, *again.conflicts, *lost}), alone.tree
    if needed:
        before, after = [await commits.entries(repository, each) for each in (snapshot, change)]
        users = await commits.tree_with(repository, base, {n: before.get(n) for n in needed})
        base = await commits.commit(repository, users, [base], _UNCOMMITTED, signed)
        tree = await commits.tree_with(repository, tree, {n: after.get(n) for n in needed})
    message = (await git(repository, "log", "-1", "--format=%B", change)).strip()
    return Detached(base, await commits.commit(repository, tree, [base], message, signed), needed)


async def laid_over(mirror: Path, snapshot: str, head: str, work: str) -> str:
    """The tree of a branch's `work`, with what the user has not committed since `head`."""
    merged = await merge(mirror, snapshot, work)
    # Where the branch has taken the user's version of a file along, it has the later word on it.
    taken = await commits.with_subject(mirror, f"{head}..{work}", _UNCOMMITTED)
    changes: dict[str, commits.Entry | None] = {}
    for commit in taken:
        names = set(await commits.changed_between(mirror, f"{commit}^", commit))
        names -= set(await commits.changed_between(mirror, commit, snapshot))
        later = await commits.entries(mirror, work)
        changes |= {name: later.get(name) for name in names}
    return await commits.tree_with(mirror, merged.tree, changes) if changes else merged.tree


def _without_environments(folder: Path, names: Iterable[str]) -> list[str]:
    environments = environments_in(folder)
    return [name for name in names if not name.startswith(environments)]


def _sizes(folder: Path, names: Iterable[str]) -> list[tuple[int, str]]:
    sizes = []
    for name in _without_folders(folder, names):
        with suppress(FileNotFoundError):
            sizes.append(((folder / name).lstat().st_size, name))
    return sizes


def _without_folders(folder: Path, names: Iterable[str]) -> list[str]:
    """git refuses a folder that stands where a file was, and finds out by itself from its files."""
    return [name for name in names if (folder / name).is_symlink() or not (folder / name).is_dir()]
