"""Makes trees and commits in a repository that has no checkout."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .git import ISOLATED, git, git_bytes, listing_of, names_in

PLAIN_FILE, PROGRAM, SUBMODULE = "100644", "100755", "160000"
FIXED_DATE = "@946684800 +0000"


class Entry(NamedTuple):
    """A file in a tree."""

    mode: str
    blob: str


_REMOVED = Entry("0", "0" * 40)


def signed_by(author: str, date: str | None = None) -> dict[str, str]:
    """git's environment for a commit. With a date, the same change is always the same commit."""
    name, _, email = author.removesuffix(">").rpartition(" <")
    own = {"NAME": name, "EMAIL": email} | ({"DATE": date} if date else {})
    roles = ("AUTHOR", "COMMITTER")
    return ISOLATED | {f"GIT_{role}_{key}": value for role in roles for key, value in own.items()}


async def entries(repository: Path, tree: str, *only: str) -> dict[str, Entry]:
    """The files of a tree or a commit, by their paths."""
    listing = ("--literal-pathspecs", "ls-tree", "-r", "-z", tree, "--", *only)
    found = {}
    for line in names_in(await git_bytes(repository, *listing)):
        about, _, name = line.partition("\t")
        mode, _, blob = about.split()
        found[name] = Entry(mode, blob)
    return found


async def changed_between(repository: Path, one: str, other: str) -> list[str]:
    """The paths in which two trees differ, however many they are."""
    with TemporaryDirectory(prefix="shunter-") as folder:
        names = Path(folder, "names")
        options = ("--name-only", "--no-renames", "-z", f"--output={names}")
        await git(repository, "diff", *options, one, other)
        return names_in(await asyncio.to_thread(names.read_bytes))


async def with_subject(repository: Path, span: str, subject: str) -> list[str]:
    """The commits of a range's main line whose message begins with this very line, latest first."""
    named = ("--fixed-strings", f"--grep={subject}", "--format=%H %s")
    log = await git(repository, "log", "--first-parent", *named, span)
    found = (line.partition(" ") for line in log.split("\n"))
    return [name for name, _, own in found if own == subject]


async def date_of(repository: Path, commit: str) -> str:
    return (await git(repository, "log", "-1", "--format=%cI", commit)).strip()


async def tree_of(repository: Path, commit: str) -> str:
    return (await git(repository, "rev-parse", f"{commit}^{{tree}}")).strip()


async def read_blob(repository: Path, blob: str) -> bytes:
    return await git_bytes(repository, "cat-file", "blob", blob)


async def write_blob(repository: Path, data: bytes) -> str:
    return (
        (await git_bytes(repository, "hash-object", "-w", "--stdin", stdin=data)).decode().strip()
    )


@asynccontextmanager
async def scratch_index(repository: Path, tree: str | None) -> AsyncIterator[dict[str, str]]:
    """git's environment for an index that holds this tree, and that nothing else uses."""
    with TemporaryDirectory(prefix="shunter-") as folder:
        env = ISOLATED | {"GIT_INDEX_FILE": f"{folder}/index"}
        await git(repository, "read-tree", tree or "--empty", env=env)
        yield env


async def write_tree(
    repository: Path, index: Mapping[str, str], changes: Mapping[str, Entry | None]
) -> str:
    """The tree of that index, with these files replaced. None removes a file."""
    if changes:
        lines = (f"{' '.join(entry or _REMOVED)}\t{name}" for name, entry in changes.items())
        update = ("update-index", "-z", "--index-info")
        await git_bytes(repository, *update, env=index, stdin=listing_of(lines))
    return (await git(repository, "write-tree", env=index)).strip()


async def tree_with(repository: Path, tree: str, changes: Mapping[str, Entry | None]) -> str:
    async with scratch_index(repository, tree) as index:
        return await write_tree(repository, index, changes)


async def commit(
    repository: Path, tree: str, parents: Sequence[str], message: str, signed: Mapping[str, str]
) -> str:
    """A commit that would change nothing is not made: its one parent stands for it."""
    if len(parents) == 1 and tree == await tree_of(repository, parents[0]):
        return parents[0]
    options = (word for parent in parents for word in ("-p", parent))
    text = message.removesuffix("\n").encode() + b"\n"
    made = await git_bytes(repository, "commit-tree", tree, *options, env=signed, stdin=text)
    return made.decode().strip()


async def empty_root(repository: Path, author: str) -> str:
    """Stands for the last commit of a checkout that has none. It is always the same one."""
    tree = (await git(repository, "mktree")).strip()
    return await commit(repository, tree, [], "Begin the project", signed_by(author, FIXED_DATE))
