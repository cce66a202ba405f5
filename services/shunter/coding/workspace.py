"""An attempt's folder: a clone for each step, and a repository of its own that no step sees.

git obeys the config and the hooks in a clone, which the agent could write. So nothing here runs
git in a clone once a step has had it: its files are read through the attempt's own repository.
"""

import asyncio
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from shunter.base import gitignore
from shunter.base.git import ISOLATED, GitError, TooMuchOutput, git, git_bytes, names_in, pathspecs
from shunter.base.paths import data_dir, make_private_in
from shunter.base.text import sanitise
from shunter.bus.subjects import LaneId
from shunter.config.projects import ProjectConfig
from shunter.config.root import Config
from shunter.rules.secret_files import SecretFiles
from shunter.stores.commits import signed_by
from shunter.stores.mirror import Mirror
from shunter_schemas import Step

# What agents and test runs leave behind. Files that the project tracks are never left out.
_LITTER = ".aider.tags.cache*\n__pycache__/\n.pytest_cache/\n.mypy_cache/\n.ruff_cache/\n"
_AGENTS_BRANCH, _OLD_TESTS_BRANCH = "work", "old-tests"
_NO_ENTRY = "0 " + "0" * 40
_SUBMODULE = "160000"
_REMOVAL_TRIES = 5
_LONGEST_DIFF = 4_000_000


def workspaces_dir(config: Config) -> Path:
    return config.coding.workspaces_dir or data_dir() / "workspaces"


def attempt_name(job: LaneId, attempt: int) -> str:
    """Valid in Kubernetes, with room for a Pod's suffix. The digest keeps long ids apart."""
    readable = re.sub("[^a-z0-9]+", "-", job.scope.lower())[:24].strip("-")
    digest = hashlib.sha256(job.filter.encode()).hexdigest()[:16]
    return f"shunter-{readable}-{digest}-{attempt}"


@dataclass(frozen=True)
class Change:
    commit: str
    files: tuple[str, ...]
    diff: str


class Workspace:
    """Each method may be repeated, by a worker that adopts the attempt."""

    def __init__(
        self, config: Config, job: LaneId, attempt: int, project: ProjectConfig | None = None
    ) -> None:
        self._secret = SecretFiles(project.readable if project else ())
        self._checkout = project and project.path
        self._signed = signed_by((project and project.author) or config.coding.author)
        self.name = attempt_name(job, attempt)
        self.path = workspaces_dir(config) / self.name
        self._repository = self.path / "repository.git"

    def clone_of(self, step: Step) -> Path:
        return self.path / step / "clone"

    def control_of(self, step: Step) -> Path:
        """A folder that the step can read, but not write."""
        return self.path / step / "control"

    async def create(self, mirror: Mirror, branch: str, base: str) -> None:
        if self.path.joinpath("created").exists():
            return
        await self.remove()
        make_private_in(self.path.parent, self.path)
        for step in get_args(Step):
            self.clone_of(step).mkdir(parents=True)
            self.control_of(step).mkdir()
        await mirror.lend(self._repository)
        await self._git("update-ref", f"refs/heads/{branch}", base)
        await self._git("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        _exclude_litter(self._repository)
        self.path.joinpath("created").touch()

    async def check_out(self, step: Step, *, for_command: bool = False) -> None:
        """Give the step the branch as it stands, and no other.

        An agent gets no secret file. Nor does a command, which also gets no history.
        """
        only = await self._without_secrets() if step == "agent" else []
        only += await self._without_history() if for_command else []
        only += ["--branch", _OLD_TESTS_BRANCH] if step == "old_tests" else []
        clone = self.clone_of(step)
        for entry in list(clone.iterdir()):  # The folder itself may be mounted already.
            await asyncio.to_thread(_remove, entry)
        # Not by hard links, through which a step could write to the mirror's own files.
        await git(
            self.path, "clone", "--no-local", "--single-branch", *only, self._repository, clone
        )
        await git(clone, "remote", "remove", "origin")
        _exclude_litter(clone / ".git")
        await self._add_submodules(clone)
        if step == "agent":
            await self._git("read-tree", "HEAD")
            (self.path / "untouched").write_text(await self._add_clone())

    async def files(self, commit: str) -> set[str]:
        return set(await self._names("ls-tree", "-r", "--name-only", commit))

    async def commit_clone(self, base: str, message: str) -> Change | None:
        """Commit the agent's files, whatever it has done to its own git. None if unchanged."""
        await asyncio.to_thread(_disarm, self.clone_of("agent"))
        untouched, touched = (self.path / "untouched").read_text(), await self._add_clone()
        # The clone lacks the secret files. And git takes a file for changed if its line endings
        # break a later .gitattributes.
        if phantoms := await self._between(base, untouched) - await self._between(
            untouched, touched
        ):
            (names := self.path / "names").write_bytes(b"\0".join(phantoms))
            listed = (f"--pathspec-from-file={names}", "--pathspec-file-nul")
            await self._in_clone("restore", "--staged", f"--source={base}", *listed)
        return await self._commit(base, message)

    async def commit_patch(self, base: str, patch: str, message: str) -> Change | None:
        await self._git("read-tree", base)
        if patch.strip():
            (file := self.path / "patch").write_text(patch.removesuffix("\n") + "\n", "utf-8")
            await self._git("apply", "--cached", file)
        return await self._commit(base, message)

    async def commit_edits(self, base: str, edited: str, message: str) -> Change | None:
        await self._git("read-tree", edited)
        return await self._commit(base, message)

    async def read(self, commit: str, name: str) -> bytes:
        """A file's content. Empty if the commit has no such file."""
        with suppress(GitError):
            return await git_bytes(self._repository, "cat-file", "blob", f"{commit}:{name}")
        return b""

    async def put_back(self, names: Iterable[str], base: str, texts: Mapping[str, bytes]) -> None:
        """Prepare the step `old_tests`: the change, with `names` as they were, and with `texts`."""
        entries = (entry.partition("\t") for entry in await self._names("ls-tree", "-r", base))
        old = {name: entry for entry, _, name in entries}
        changes = {name: old.get(name) for name in names}
        for name, text in texts.items():
            blob = await git_bytes(self._repository, "hash-object", "-w", "--stdin", stdin=text)
            changes[name] = f"100644 {blob.decode().strip()}"
        await self._branch_from_head(_OLD_TESTS_BRANCH, changes, "-p", "HEAD")

    async def hand_over(self, mirror: Mirror, branch: str) -> None:
        await mirror.keep(self._repository, branch)

    async def remove(self) -> None:
        for _ in range(_REMOVAL_TRIES - 1):
            with suppress(OSError):  # A Pod that is being deleted may still write.
                return await asyncio.to_thread(_remove, self.path)
            await asyncio.sleep(1)
        return await asyncio.to_thread(_remove, self.path)

    async def _without_secrets(self) -> list[str]:
        """Options of `git clone` that leave out any secret file, and with it the history."""
        try:
            ever = await self._names("log", "--format=", "--name-only", "--no-renames", "-m")
        except TooMuchOutput:
            ever = None
        if ever is not None and not any(name in self._secret for name in set(ever)):
            return []
        return await self._without_history()

    async def _add_submodules(self, clone: Path) -> None:
        """The mirror lacks their files, so they come from the user's checkout."""
        if not (self._checkout and (clone / ".gitmodules").exists()):
            return
        entries = (entry.partition("\t") for entry in await self._names("ls-tree", "-r", "HEAD"))
        for folder in (name for entry, _, name in entries if entry.startswith(_SUBMODULE)):
            if (self._checkout / folder / ".git").exists():
                inner = (f"{folder}/{n}" for n in await gitignore.files(self._checkout / folder))
                names = [name for name in inner if name not in self._secret]
                await asyncio.to_thread(_copy, names, self._checkout, clone)

    async def _without_history(self) -> list[str]:
        secret = [name for name in await self.files("HEAD") if name in self._secret]
        await self._branch_from_head(_AGENTS_BRANCH, dict.fromkeys(secret))
        return ["--branch", _AGENTS_BRANCH]

    async def _branch_from_head(
        self, branch: str, changes: Mapping[str, str | None], *parent: str
    ) -> None:
        """Make a branch with HEAD's files, with these entries replaced or removed."""
        env = ISOLATED | {"GIT_INDEX_FILE": str(self.path / "index")}
        entries = (f"{entry or _NO_ENTRY}\t{name}\0" for name, entry in changes.items())
        await git(self._repository, "read-tree", "HEAD", env=env)
        update = ("update-index", "-z", "--index-info")
        await git_bytes(self._repository, *update, env=env, stdin=os.fsencode("".join(entries)))
        tree = (await git(self._repository, "write-tree", env=env)).strip()
        commit = await self._git("commit-tree", tree, *parent, "-m", "The project")
        await self._git("update-ref", f"refs/heads/{branch}", commit.strip())

    async def _names(self, command: str, *arguments: str) -> list[str]:
        return names_in(await git_bytes(self._repository, command, "-z", *arguments))

    async def _add_clone(self) -> str:
        await self._in_clone("add", "--all")
        return (await self._git("write-tree")).strip()

    async def _in_clone(self, *arguments: str) -> None:
        own = (f"--git-dir={self._repository}", "--work-tree=.", "--literal-pathspecs")
        await git(self.clone_of("agent"), *own, *arguments)

    async def _between(self, one: str, other: str) -> set[bytes]:
        """The paths that differ. They need not be UTF-8."""
        names = self.path / "names"
        await self._git(
            "diff", "--name-only", "--no-renames", "-z", f"--output={names}", one, other
        )
        return set(names.read_bytes().split(b"\0")[:-1])

    async def _commit(self, base: str, message: str) -> Change | None:
        tree = (await self._git("write-tree")).strip()
        if not (names := await self._between(base, tree)):
            return None
        if (await self._git("rev-parse", "HEAD^{tree}")).strip() != tree:
            (file := self.path / "message").write_text(message, "utf-8")
            making = ("commit-tree", tree, "-p", base, "-F", file)
            commit = await git(self._repository, *making, env=self._signed)
            await self._git("update-ref", "HEAD", commit.strip())
        secret = sorted(name for name in map(os.fsdecode, names) if name in self._secret)
        try:
            shown = (base, tree, *pathspecs(".", without=secret))
            diff = await self._git("-c", "core.quotepath=false", "diff", *shown)
        except TooMuchOutput as error:
            diff = error.output
        if len(diff) > _LONGEST_DIFF:
            diff = f"{diff[:_LONGEST_DIFF]}\n[The rest of the diff is on the branch.]"
        if secret:
            diff = f"[Withheld, as secret files: {sanitise(', '.join(secret))}.]\n{diff}"
        head = (await self._git("rev-parse", "HEAD")).strip()
        return Change(head, tuple(name.decode(errors="replace") for name in sorted(names)), diff)

    async def _git(self, *arguments: str | Path) -> str:
        return await git(self._repository, *arguments)


def _copy(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy(source / name, target / name, follow_symlinks=False)


def _exclude_litter(repository: Path) -> None:
    (repository / "info").mkdir(exist_ok=True)
    (repository / "info" / "exclude").write_text(_LITTER)


def _disarm(clone: Path) -> None:
    """git would obey the config of a nested repository, and wait for ever on a pipe."""
    _open_up(clone)
    for folder, subfolders, files in os.walk(clone):
        for path in (Path(folder, name) for name in (*subfolders, *files)):
            if path.name.lower() == ".git" or stat.S_ISFIFO(path.lstat().st_mode):
                _remove(path)


def _open_up(top: Path) -> None:
    """A step may have taken the owner's rights off a folder."""
    top.chmod(top.stat().st_mode | 0o700)
    for folder, subfolders, _ in os.walk(top):
        for path in (Path(folder, name) for name in subfolders):
            if not path.is_symlink():
                path.chmod(path.stat().st_mode | 0o700)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        _open_up(path)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
