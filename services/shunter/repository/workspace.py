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
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Self, get_args

from shunter.base.encoding import BinaryData, decode
from shunter.base.paths import data_dir, make_private_in, open_up, remove_tree
from shunter.base.text import sanitise
from shunter.bus.subjects import LaneId
from shunter.config.projects import ProjectConfig
from shunter.config.root import Config
from shunter_schemas import Step

from . import commits, gitignore, history, snapshots
from .filters import Filters
from .git import ISOLATED, GitError, TooMuchOutput, git, git_bytes, listing_of, names_in, pathspecs
from .installed import Installed, installed_in, sorted_out
from .mirror import Mirror
from .secret_files import SecretFiles

# What agents and test runs leave behind. Files that the project tracks are never left out.
_LITTER = (
    *(".aider.tags.cache*", "__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/"),
    *("node_modules/", ".venv/", "*.egg-info/"),
)
_IN_A_CLONE, _WITHOUT_HISTORY, _RESULT = "work", "without-history", "refs/result"
_LFS_IN_A_CLONE = 512 << 20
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
    files: tuple[str, ...]
    diff: str


class Workspace:
    """Each method may be repeated, by a worker that adopts the attempt."""

    def __init__(
        self, config: Config, job: LaneId, attempt: int, project: ProjectConfig | None = None
    ) -> None:
        self._secret = SecretFiles(project.readable if project else ())
        self._checkout = project.path if project else None
        self._follows_checkout = bool(project and project.follows_checkout)
        self._filters = Filters(self._checkout)
        self._author = (project and project.author) or config.coding.author
        self.name = attempt_name(job, attempt)
        self.path = workspaces_dir(config) / self.name

    @property
    def _repository(self) -> Path:
        return self.path / "repository.git"

    def clone_of(self, step: Step) -> Path:
        return self.path / step / "clone"

    def control_of(self, step: Step) -> Path:
        """A folder that the step can read, but not write."""
        return self.path / step / "control"

    async def create(self, mirror: Mirror, branch: str, base: str) -> None:
        self._mirror, self._base = mirror, base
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

    def for_setup(self) -> Self:
        """A second workspace, which is removed with this one."""
        inner = copy(self)
        inner.path = self.path / "setup"
        return inner

    async def check_out(self, step: Step, *, kept: bool = False) -> None:
        """Give the step the branch as it stands, or its variant for this step, and no other.

        No step gets a secret file, as a model reads what it prints. If one was ever committed,
        that costs the history too. `kept` says that `commit_clone` will follow.
        """
        source: str = step if step in ("old_tests", "broken") else "HEAD"
        clone = self.clone_of(step)
        for entry in list(clone.iterdir()):  # The folder itself may be mounted already.
            await asyncio.to_thread(remove_tree, entry)
        await git(clone, "init", "--template=", f"--initial-branch={_IN_A_CLONE}")
        # Copied, as through a hard link a step could write to the mirror's own files.
        past = await self._mirror.history_below(self._base)
        since = f"{past.tip}..{source}"
        if past.is_withheld or await history.has_a_secret(self._repository, since, self._secret):
            source = await self._without_secrets(source)
        else:
            await past.copy_into(clone, _IN_A_CLONE)
        options = ("--update-head-ok", "--no-write-fetch-head", "--no-auto-gc")
        await git(clone, "fetch", *options, self._repository, f"+{source}:refs/heads/{_IN_A_CLONE}")
        await git(clone, "reset", "--hard", "--quiet")
        _exclude_litter(clone / ".git")
        await self._filters.fill(clone, _LFS_IN_A_CLONE)
        await self._add_from_checkout(clone)
        if kept:
            await self._git("read-tree", "HEAD")
            (self.path / "untouched").write_text(await self._add_clone(step))

    async def installed_by(self, step: Step) -> Installed:
        """The dependencies and generated files that are in the step's clone, and in no commit."""
        await asyncio.to_thread(_disarm, self.clone_of(step))
        await self._git("read-tree", "HEAD")
        listing = await self._in_clone(step, "ls-files", "-z", *gitignore.OUTERMOST)
        return await asyncio.to_thread(sorted_out, self.clone_of(step), names_in(listing))

    async def texts(self, commit: str, names: Iterable[str]) -> dict[str, str]:
        """Those of the files that are text, and neither a link nor secret."""
        entries, found = await commits.entries(self._repository, commit), {}
        for name in (name for name in names if name not in self._secret):
            if entries[name].mode in (commits.PLAIN_FILE, commits.PROGRAM):
                with suppress(BinaryData):
                    found[name] = decode(await self.read(commit, name), name).text
        return found

    async def files(self, commit: str) -> set[str]:
        return set(await self._names("ls-tree", "-r", "--name-only", commit))

    async def secret_files(self, commit: str = "HEAD") -> list[str]:
        return sorted(name for name in await self.files(commit) if name in self._secret)

    async def commit_clone(self, step: Step, base: str, message: str) -> Change | None:
        """Commit the step's files, whatever it has done to its own git. None if unchanged."""
        await asyncio.to_thread(_disarm, self.clone_of(step))
        untouched, touched = (self.path / "untouched").read_text(), await self._add_clone(step)
        # The clone lacks the secret files, and has others from the checkout. And git takes a file
        # for changed if its line endings break a later .gitattributes.
        differing = set(await self._between(base, untouched))
        if phantoms := differing.difference(await self._between(untouched, touched)):
            (names := self.path / "names").write_bytes(listing_of(phantoms))
            listed = (f"--pathspec-from-file={names}", "--pathspec-file-nul")
            await self._in_clone(step, "restore", "--staged", f"--source={base}", *listed)
        return await self._commit(base, await self._filtered(base), message)

    async def commit_patch(self, base: str, patch: str, message: str) -> Change | None:
        await self._git("read-tree", base)
        if patch.strip():
            (file := self.path / "patch").write_text(patch.removesuffix("\n") + "\n", "utf-8")
            await self._git("apply", "--cached", file)
        return await self._commit(base, await self._filtered(base), message)

    async def commit_edits(self, base: str, edited: str, message: str) -> Change | None:
        return await self._commit(base, await commits.tree_of(self._repository, edited), message)

    async def read(self, commit: str, name: str) -> bytes:
        """A file's content. Empty if the commit has no such file."""
        with suppress(GitError):
            return await commits.read_blob(self._repository, f"{commit}:{name}")
        return b""

    async def vary(
        self,
        step: Step,
        texts: Mapping[str, bytes],
        put_back: Iterable[str] = (),
        base: str = "HEAD",
    ) -> None:
        """Prepare a step's variant of the change: with `texts`, and `put_back` as in `base`."""
        old = await commits.entries(self._repository, base)
        changes = {name: old.get(name) for name in put_back}
        for name, text in texts.items():
            mode = old[name].mode if name in old else commits.PLAIN_FILE
            changes[name] = commits.Entry(mode, await commits.write_blob(self._repository, text))
        await self._branch(step, "HEAD", changes, parents=["HEAD"])

    async def hand_over(self, branch: str) -> snapshots.Detached:
        """Put the change on a branch of the mirror, without the user's uncommitted work."""
        result = snapshots.Detached(self._base, (await self._git("rev-parse", "HEAD")).strip(), [])
        if snapshot := await self._mirror.snapshot_below(self._base):
            signed = commits.signed_by(
                self._author, await commits.date_of(self._repository, "HEAD")
            )
            result = await snapshots.detach(self._repository, snapshot, result.commit, signed)
        await self._git("update-ref", _RESULT, result.commit)
        await self._mirror.keep(self._repository, _RESULT, branch)
        return result

    async def keep_as_edit(self, lane: LaneId) -> str:
        """Put the commit into the mirror, on no branch, as an edit is."""
        commit = (await self._git("rev-parse", "HEAD")).strip()
        return await self._mirror.take_edit(lane, self._repository, commit)

    async def remove(self) -> None:
        for _ in range(_REMOVAL_TRIES - 1):
            with suppress(OSError):  # A Pod that is being deleted may still write.
                return await asyncio.to_thread(remove_tree, self.path)
            await asyncio.sleep(1)
        return await asyncio.to_thread(remove_tree, self.path)

    async def _without_secrets(self, commit: str) -> str:
        """A branch of one commit, with these files less the secret ones."""
        secret = dict.fromkeys(await self.secret_files(commit))
        await self._branch(_WITHOUT_HISTORY, commit, secret, parents=[])
        return _WITHOUT_HISTORY

    async def _branch(
        self,
        name: str,
        commit: str,
        changes: Mapping[str, commits.Entry | None],
        parents: list[str],
    ) -> None:
        tree = await commits.tree_with(self._repository, commit, changes)
        made = await commits.commit(self._repository, tree, parents, "The project", ISOLATED)
        await self._git("update-ref", f"refs/heads/{name}", made)

    async def _add_from_checkout(self, clone: Path) -> None:
        """The mirror lacks the files of submodules, large untracked files and ignored ones."""
        if self._checkout is None:
            return
        names = list(await snapshots.too_large(self._checkout)) if self._follows_checkout else []
        names += (await installed_in(self._checkout)).files
        if readable := self._secret.readable:
            every = await gitignore.files(self._checkout, also=readable)
            names += await gitignore.ignored(self._checkout, filter(self._secret.allows, every))
        if (clone / ".gitmodules").exists():
            for folder, entry in (await commits.entries(self._repository, "HEAD")).items():
                if entry.mode == commits.SUBMODULE and (self._checkout / folder / ".git").exists():
                    names += (
                        f"{folder}/{n}" for n in await gitignore.files(self._checkout / folder)
                    )
        allowed = [name for name in names if name not in self._secret]
        await asyncio.to_thread(_copy, allowed, self._checkout, clone)

    async def _filtered(self, base: str) -> str:
        """The index as a tree, with each changed file as the user's git filters would store it."""
        repository, tree = self._repository, (await self._git("write-tree")).strip()
        drivers = await self._filters.drivers(repository, base, await self._between(base, tree))
        changes = {}
        for name, driver in drivers.items():
            entry = (await commits.entries(repository, tree, name)).get(name)
            if entry and entry.mode in (commits.PLAIN_FILE, commits.PROGRAM):
                data = await commits.read_blob(repository, entry.blob)
                blob = await self._filters.write_blob(repository, name, driver, data)
                changes[name] = commits.Entry(entry.mode, blob)
        return await commits.tree_with(repository, tree, changes) if changes else tree

    async def _names(self, command: str, *arguments: str) -> list[str]:
        return names_in(await git_bytes(self._repository, command, "-z", *arguments))

    async def _add_clone(self, step: Step) -> str:
        await self._in_clone(step, "add", "--all")
        return (await self._git("write-tree")).strip()

    async def _in_clone(self, step: Step, *arguments: str) -> bytes:
        own = (f"--git-dir={self._repository}", "--work-tree=.", "--literal-pathspecs")
        return await git_bytes(self.clone_of(step), *own, *arguments)

    async def _between(self, one: str, other: str) -> list[str]:
        return await commits.changed_between(self._repository, one, other)

    async def _commit(self, base: str, tree: str, message: str) -> Change | None:
        if not (names := await self._between(base, tree)):
            return None
        if await commits.tree_of(self._repository, "HEAD") != tree:
            signed = commits.signed_by(self._author)
            commit = await commits.commit(self._repository, tree, [base], message, signed)
            await self._git("update-ref", "HEAD", commit)
        secret = sorted(name for name in names if name in self._secret)
        try:
            shown = (base, tree, *pathspecs(".", without=secret))
            diff = await self._git("-c", "core.quotepath=false", "diff", *shown)
        except TooMuchOutput as error:
            diff = error.output
        if len(diff) > _LONGEST_DIFF:
            diff = f"{diff[:_LONGEST_DIFF]}\n[The rest of the diff is on the branch.]"
        if secret:
            diff = f"[Withheld, as secret files: {sanitise(', '.join(secret))}.]\n{diff}"
        return Change(tuple(os.fsencode(name).decode(errors="replace") for name in names), diff)

    async def _git(self, *arguments: str | Path) -> str:
        return await git(self._repository, *arguments)


def is_free(clone: Path, name: str | Path) -> bool:
    """Whether nothing is at that path, and no link, which an agent may have made, leads to it."""
    target = clone.resolve() / name
    below_a_file = any(parent.is_file() for parent in target.parents)
    return not (below_a_file or os.path.lexists(target)) and os.path.realpath(target) == str(target)


def _copy(names: Iterable[str], source: Path, clone: Path) -> None:
    for name in names:
        if is_free(clone, name):
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                shutil.copy(source / name, clone / name, follow_symlinks=False)


def _exclude_litter(repository: Path) -> None:
    (repository / "info").mkdir(exist_ok=True)
    (repository / "info" / "exclude").write_text("\n".join(_LITTER))


def _disarm(clone: Path) -> None:
    """git would obey the config of a nested repository, and wait for ever on a pipe."""
    open_up(clone)
    for folder, subfolders, files in os.walk(clone):
        for path in (Path(folder, name) for name in (*subfolders, *files)):
            if path.name.lower() == ".git" or stat.S_ISFIFO(path.lstat().st_mode):
                remove_tree(path)
