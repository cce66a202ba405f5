"""Makes commits in a mirror without a checkout of its own."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from shunter.base import gitignore
from shunter.base.git import ISOLATED, GitError, git, git_bytes, names_in, read_only
from shunter.config.projects import ProjectConfig
from shunter.rules.secret_files import SecretFiles

UNCOMMITTED = "Uncommitted work"
_PLAIN_FILE = "100644"
_LONG_AGO = "@946684800 +0000"


def signed_by(author: str, date: str | None = None) -> dict[str, str]:
    """git's environment for a commit. With a date, the same change is always the same commit."""
    name, _, email = author.removesuffix(">").rpartition(" <")
    own = {"NAME": name, "EMAIL": email} | ({"DATE": date} if date else {})
    roles = ("AUTHOR", "COMMITTER")
    return ISOLATED | {f"GIT_{role}_{key}": value for role in roles for key, value in own.items()}


async def with_uncommitted(
    mirror: Path, project: ProjectConfig, head: str | None, author: str
) -> str:
    """A commit of what the read tools see in the user's folder, less any secret file.

    `head` is its last commit. Without one, the folder is no repository of its own.
    """
    folder, secret = Path(project.origin), SecretFiles(project.readable)
    if head:
        listing = ("status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules")
        changed = [line[3:] for line in names_in(await read_only(folder, *listing))]
    else:
        changed = await gitignore.files(folder)
    names = [name for name in changed if not name.endswith("/") and name not in secret]
    if head and not names:
        return head
    line_ends = "false"
    with suppress(GitError):
        line_ends = (await read_only(folder, "config", "core.autocrlf")).decode().strip()
    own = (f"--git-dir={mirror}", "--work-tree=.", "-c", f"core.autocrlf={line_ends}")
    update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
    async with _index(mirror, head) as env:
        await git_bytes(folder, *own, *update, env=env, stdin=_listing(_as_they_are(folder, names)))
        date = await _date_of(mirror, head)
        return await _commit(mirror, env | signed_by(author, date), head, UNCOMMITTED)


async def file_at(mirror: Path, commit: str, name: str) -> bytes | None:
    if await _mode_of(mirror, commit, name) is None:
        return None
    return await git_bytes(mirror, "cat-file", "blob", f"{commit}:{name}")


async def with_file(mirror: Path, parent: str, name: str, data: bytes, author: str) -> str:
    mode = await _mode_of(mirror, parent, name) or _PLAIN_FILE
    blob = (await git_bytes(mirror, "hash-object", "-w", "--stdin", stdin=data)).decode().strip()
    async with _index(mirror, parent) as env:
        await git(mirror, "update-index", "--add", "--cacheinfo", mode, blob, name, env=env)
        return await _commit(mirror, env | signed_by(author), parent, f"Edit {name}")


async def _mode_of(mirror: Path, commit: str, name: str) -> str | None:
    entry = await git(mirror, "--literal-pathspecs", "ls-tree", commit, "--", name)
    return entry.partition(" ")[0] or None


async def _date_of(mirror: Path, commit: str | None) -> str:
    return (await git(mirror, "log", "-1", "--format=%cI", commit)).strip() if commit else _LONG_AGO


def _as_they_are(folder: Path, names: Iterable[str]) -> list[str]:
    """git refuses a folder that stands where a file was, and finds out by itself from its files."""
    return [name for name in names if (folder / name).is_symlink() or not (folder / name).is_dir()]


def _listing(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


@asynccontextmanager
async def _index(mirror: Path, commit: str | None) -> AsyncIterator[dict[str, str]]:
    with TemporaryDirectory(prefix="shunter-") as folder:
        env = ISOLATED | {"GIT_INDEX_FILE": f"{folder}/index"}
        await git(mirror, "read-tree", commit or "--empty", env=env)
        yield env


async def _commit(mirror: Path, env: dict[str, str], parent: str | None, message: str) -> str:
    tree = (await git(mirror, "write-tree", env=env)).strip()
    if parent and tree == (await git(mirror, "rev-parse", f"{parent}^{{tree}}")).strip():
        return parent
    parents = ("-p", parent) if parent else ()
    return (await git(mirror, "commit-tree", tree, *parents, "-m", message, env=env)).strip()
