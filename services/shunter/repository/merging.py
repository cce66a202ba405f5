"""Merges in a repository that has no checkout.

`git merge-tree --write-tree` would do much of this, but Ubuntu 22.04's git lacks it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from . import commits
from .commits import Entry
from .git import GitError, git, git_bytes, names_in

_BASE, _OURS, _THEIRS = "1", "2", "3"
_MOST_SQUASHES = 30
_MOST_PATHS = 200


class MergeConflict(GitError):
    def __init__(self, files: Sequence[str]) -> None:
        fix = "Make one goal depend on the other."
        super().__init__(f"The branches of earlier goals conflict in {', '.join(files)}. {fix}")


class Merge(NamedTuple):
    tree: str
    conflicts: list[str]
    """The files that could not be merged. The tree has them as `theirs` does."""


async def three_way(repository: Path, base: str, ours: str, theirs: str) -> Merge:
    async with commits.scratch_index(repository, None) as index:
        await git(
            repository, "read-tree", "-i", "-m", "--aggressive", base, ours, theirs, env=index
        )
        unmerged: dict[str, dict[str, Entry]] = defaultdict(dict)
        for line in names_in(await git_bytes(repository, "ls-files", "-u", "-z", env=index)):
            about, _, name = line.partition("\t")
            mode, blob, stage = about.split()
            unmerged[name][stage] = Entry(mode, blob)
        merged = {name: await _merged_file(repository, each) for name, each in unmerged.items()}
        chosen = {name: entry or unmerged[name].get(_THEIRS) for name, entry in merged.items()}
        tree = await commits.write_tree(repository, index, chosen)
    return Merge(tree, [name for name, entry in merged.items() if entry is None])


async def merge(repository: Path, ours: str, theirs: str) -> Merge:
    return await three_way(repository, await _base_of(repository, ours, theirs), ours, theirs)


async def joined(repository: Path, tips: Sequence[str], message: str, author: str) -> str:
    """A commit that has all of these. It is the same one in every process."""
    independent = (await git(repository, "merge-base", "--independent", *tips)).split()
    first, *others = (tip for tip in dict.fromkeys(tips) if tip in independent)
    for other in others:
        tree, conflicts = await merge(repository, first, other)
        if conflicts:
            raise MergeConflict(conflicts)
        signed = commits.signed_by(author, await commits.date_of(repository, other))
        first = await commits.commit(repository, tree, [first, other], message, signed)
    return first


async def has_taken(repository: Path, head: str, branch: str) -> bool:
    """Whether the branch has gone into `head`: by a merge, a squash merge or a rebase."""
    base = await _base_of(repository, head, branch)
    if not (files := await commits.changed_between(repository, base, branch)):
        # Either it is merged, or all that it does is to undo uncommitted work.
        return base == branch
    # Later commits may have changed the same lines again, so each is looked at as it was.
    listing = ("--literal-pathspecs", "rev-list", "--reverse", f"{branch}..{head}")
    candidates = (await git(repository, *listing, "--", *files[:_MOST_PATHS])).split()
    for commit in dict.fromkeys([*candidates[-1:], *candidates[:_MOST_SQUASHES]]):
        tree, conflicts = await three_way(repository, base, commit, branch)
        if not conflicts and tree == await commits.tree_of(repository, commit):
            return True
    return False


async def is_ancestor(repository: Path, commit: str, of: str) -> bool:
    return await _base_of(repository, commit, of) == commit


async def _base_of(repository: Path, one: str, other: str) -> str:
    try:
        return (await git(repository, "merge-base", one, other)).strip()
    except GitError as error:
        if error.status != 1:  # 1 says that they share no commit.
            raise
        return (await git(repository, "mktree")).strip()


async def _merged_file(repository: Path, stages: Mapping[str, Entry]) -> Entry | None:
    """None if the two sides conflict."""
    files = [
        entry for entry in stages.values() if entry.mode in (commits.PLAIN_FILE, commits.PROGRAM)
    ]
    if len(files) < len((_BASE, _OURS, _THEIRS)):
        return None
    with TemporaryDirectory(prefix="shunter-") as folder:
        try:
            for stage, entry in stages.items():
                Path(folder, stage).write_bytes(await commits.read_blob(repository, entry.blob))  # noqa: ASYNC240
            text = await git_bytes(Path(folder), "merge-file", "--stdout", _OURS, _BASE, _THEIRS)
        except GitError:
            return None
    changed_mode = _THEIRS if stages[_OURS].mode == stages[_BASE].mode else _OURS
    return Entry(stages[changed_mode].mode, await commits.write_blob(repository, text))
