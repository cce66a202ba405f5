"""A project's durable mirror: what was fetched, the branches of its jobs, and trees to read."""

import asyncio
import os
import re
import shutil
import time
import unicodedata
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from shunter.base.digests import digest
from shunter.base.locks import locked
from shunter.base.paths import data_dir, make_private_in
from shunter.bus.subjects import LaneId
from shunter.config.root import DEFAULT_CLIENT, Config
from shunter_schemas import Edits, ResultBranch
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

from . import commits, edits, history, merging, snapshots
from .edits import Edit
from .filters import Filters
from .git import GitError, git, git_bytes, has_commits_of_its_own, place_in_repository
from .origin import FETCHED, TAGS, Origin
from .secret_files import SecretFiles

PINNED = "refs/pinned"

_TREE_SECONDS = 86400
_RESULTS = "shunter/"
_GOALS_MERGED = "Merge the results of earlier goals"
_PROJECT_MERGED = "Merge the project's later commits"
_LFS_IN_A_TREE = 64 << 20


def branch_for(job: LaneId, about: str, attempt: int = 1) -> str:
    """A name that people can read. That of the job's first attempt begins those of its others."""
    plain = unicodedata.normalize("NFKD", about.partition("\n")[0][:200]).lower()
    words = re.findall("[a-z0-9]+", plain.encode("ascii", "ignore").decode())[:6]
    name = f"{'-'.join(words)[:48].strip('-') or 'change'}-{digest(job.filter)[:8]}"
    return _RESULTS + name + (f"-{attempt}" if attempt > 1 else "")


def is_commit(name: str) -> bool:
    return re.fullmatch("[0-9a-f]{40}", name) is not None


def repositories_dir(config: Config) -> Path:
    return config.repositories_dir or data_dir() / "repositories"


def close_mirrors(config: Config) -> None:
    """Take other users' access to the mirrors away, also to those that no task will use."""
    for mirror in repositories_dir(config).glob("*/mirror.git"):
        make_private_in(repositories_dir(config), mirror.parent)


def remove_mirrors(config: Config, client: str) -> None:
    for folder in repositories_dir(config).glob(f"*.{client}"):
        shutil.rmtree(folder)


@asynccontextmanager
async def mirror_lock(folder: Path) -> AsyncIterator[None]:
    while True:
        with locked(folder / "lock", wait=False) as held:
            if held:
                yield
                return
        await asyncio.sleep(0.05)


class Mirror:
    """Every method raises GitError. Any number of processes may share the folder."""

    def __init__(self, config: Config, project: str, client: str = DEFAULT_CLIENT) -> None:
        self._name = project
        self._project = config.projects[project]
        # One for each client, as a goal can read and push any branch of its mirror.
        folder = project if client == DEFAULT_CLIENT else f"{project}.{client}"
        self._folder = repositories_dir(config) / folder
        self.path = self._folder / "mirror.git"
        self.author = self._project.author or config.coding.author
        self.origin = Origin(project, self._project, self.path)
        self._filters = Filters(self._project.path)

    async def start_of(self, lane: LaneId, branches: Sequence[str] = ()) -> str:
        """The commit that work in this lane starts from: the project, with these branches.

        Each is a name, or a version as `NAME@COMMIT`. A goal's last edit is among them as a
        commit, and has all the others already.
        """
        if edited := [name for name in branches if is_commit(name)]:
            return edited[-1]
        task, follows = lane[:2], self._project.follows_checkout
        if not branches:
            return await self._project_for(lane)
        project = await self._pinned((*task, "base") if follows else task, self._take)
        return await self._pinned_with(task, project, branches)

    async def latest(self) -> str:
        """Fetch the project, and give its last commit."""
        async with self._lock():
            return await self._take()

    async def last_fetched(self) -> str:
        return (await self._git("rev-parse", "--verify", FETCHED)).strip()

    async def joined(self, lane: LaneId, earlier: Sequence[str], branches: Sequence[str]) -> Edits:
        """The changes of these branches as one, on top of the project with `earlier` ones."""
        project = await self._project_for(lane)
        return Edits(
            base=await self._pinned_with(lane, project, earlier),
            commit=await self._pinned_with(lane, project, [*earlier, *branches]),
        )

    async def edit(self, lane: LaneId, parent: str, edit: Edit) -> str:
        """The commit with this edit. A lane that asks for that again gets the same one."""
        make = partial(edits.commit, self.path, self._filters, parent, edit, self.author)
        # After a restore the mirror may be ahead of the log, and the lane may want another edit.
        return await self._pinned((*lane, "edit", digest(parent, edit.digest)[:12]), make)

    async def take_edit(self, lane: LaneId, source: Path, commit: str) -> str:
        """Take over the commit that is another repository's HEAD."""

        async def fetched() -> str:
            await self._git("fetch", "--no-tags", source, "HEAD")
            return commit

        return await self._pinned((*lane, "edit", commit[:12]), fetched)

    async def has_file(self, commit: str, name: str) -> bool:
        return name in await commits.entries(self.path, commit, name)

    async def file_at(self, commit: str, name: str) -> bytes | None:
        if (entry := (await commits.entries(self.path, commit, name)).get(name)) is None:
            return None
        stored = await commits.read_blob(self.path, entry.blob)
        return await self._filters.content(stored, MAX_TOOL_RESULT_BYTES)

    async def snapshot_below(self, commit: str) -> str | None:
        """The snapshot of the user's uncommitted work that this commit is, or builds on."""
        found = await commits.with_subject(self.path, f"{FETCHED}..{commit}", snapshots.SUBJECT)
        return next(iter(found), None)

    async def fork_point(self, commit: str) -> str:
        """The last commit of the project's own that this one builds on, or else its first."""
        with suppress(GitError):
            return (await self._git("merge-base", commit, FETCHED)).strip()
        return (await self._git("rev-list", "--max-parents=0", commit)).split()[0]

    async def new_commits(self, branch: str) -> list[str]:
        """A line for each commit of the branch that the project doesn't have, with its files."""
        style = ("--reverse", "--name-only", "--format=%x00%h %s")
        log = await self._git("-c", "core.quotepath=false", "log", *style, f"{FETCHED}..{branch}")
        each = (entry.strip().split("\n") for entry in log.split("\0")[1:])
        return [f"{title} ({', '.join(filter(None, files))})" for title, *files in each]

    async def _project_for(self, lane: LaneId) -> str:
        """A user may work on during a task, so their checkout is taken for each lane."""
        return await self._pinned(lane if self._project.follows_checkout else lane[:2], self._take)

    async def _pinned_with(self, key: Sequence[str], project: str, branches: Sequence[str]) -> str:
        make = partial(self._with_branches, project, branches)
        return await self._pinned((*key, "with", digest(*branches)[:12]), make)

    async def _pinned(self, key: Sequence[str], make: Callable[[], Awaitable[str]]) -> str:
        if not (pin := self._folder / "pins" / ".".join(key)).exists():
            async with self._lock():
                if not pin.exists():
                    await self._remove_unused_trees()
                    (draft := self._folder / "pin").write_text(commit := await make())
                    await self._git("update-ref", f"{PINNED}/{pin.name}", commit)
                    draft.rename(pin)
        return pin.read_text()

    async def _with_branches(self, project: str, branches: Sequence[str]) -> str:
        """The project as it is now, with those of the branches that it has not taken since."""
        head = project
        if await self.snapshot_below(project):
            head = (await self._git("rev-parse", f"{project}^")).strip()
        known = {branch.name: branch.commit for branch in await self.branches()}
        versions = (each.partition("@") for each in branches)
        tips = [commit or known[name] for name, _, commit in versions if name in known]
        tips = [tip for tip in tips if not await merging.has_taken(self.path, head, tip)]
        if not tips:
            return project
        work = await merging.joined(self.path, sorted(tips), _GOALS_MERGED, self.author)
        with suppress(merging.MergeConflict):  # Then it is the user's to resolve, when they merge.
            work = await merging.joined(self.path, [work, head], _PROJECT_MERGED, self.author)
        seen = await snapshots.laid_over(self.path, project, head, work)
        return await snapshots.of_tree(self.path, seen, work, self.author)

    async def _take(self) -> str:
        """The project as the read tools see it."""
        await git(self._folder, "init", "--bare", "--template=", self.path)
        if not self._project.follows_checkout:
            return await self.origin.fetch()
        folder, head = Path(self._project.origin), None
        if await has_commits_of_its_own(folder):
            head = await self.origin.fetch()
        elif await place_in_repository(folder) == "":
            head = await commits.empty_root(self.path, self.author)
            await self._git("update-ref", FETCHED, head)
        secret = SecretFiles(self._project.readable)
        return await snapshots.take(self.path, folder, secret, head, self.author)

    async def history_below(self, commit: str) -> history.History:
        """The project's own history that this commit builds on, which is packed once."""
        tip, readable = await self.fork_point(commit), self._project.readable
        folder = self._folder / "histories" / digest(tip, readable)[:20]
        if not folder.exists():
            async with self._lock():
                if not folder.exists():
                    await history.pack(self.path, tip, SecretFiles(readable), folder)
        os.utime(folder)
        return history.History(tip, folder)

    async def tree(self, commit: str) -> Path:
        """A checkout of the commit, for reading."""
        tree = self._folder / "trees" / commit
        if not tree.exists():
            async with self._lock():
                if not tree.exists():
                    await self._remove_unused_trees()
                    await asyncio.to_thread(shutil.rmtree, self._folder / "tree", True)
                    await self._git("worktree", "add", "-f", "-f", "--detach", "../tree", commit)
                    await self._filters.fill(self._folder / "tree", _LFS_IN_A_TREE)
                    await self._git("worktree", "move", "-f", "-f", "../tree", tree)
        os.utime(tree)
        return tree

    async def lend(self, target: Path) -> None:
        """Make a repository that borrows the objects. `clone --shared` won't if it is shallow."""
        await git(target.parent, "init", "--bare", "--template=", target)
        (target / "objects" / "info" / "alternates").write_text(
            f"{self.path / 'objects'}\n", "utf-8"
        )
        if (shallow := self.path / "shallow").exists():
            shutil.copy(shallow, target)
        await git(target, "fetch", "--update-shallow", self.path, TAGS)

    async def keep(self, source: Path, ref: str, branch: str) -> None:
        """Take a ref over from another repository, as this branch."""
        async with self._lock():
            await self._git("fetch", "--no-tags", source, f"+{ref}:refs/heads/{branch}")

    async def move_on(self, job: LaneId, earlier: Sequence[str], commit: str) -> str | None:
        """Fast-forward the first of these branches that the project has not merged. Gives its name.

        `settle` must follow, once it is known whether the job has ended with that commit.
        """
        async with self._lock():
            tips = {branch.name: branch.commit for branch in await self.branches()}
            for name in (name for name in earlier if name in tips):
                is_merged = await merging.is_ancestor(self.path, tips[name], FETCHED)
                if is_merged or not await merging.is_ancestor(self.path, tips[name], commit):
                    continue
                if tips[name] != commit:
                    (draft := self._folder / "move").write_text(f"{name} {tips[name]} {commit}")
                    draft.rename(self._move_of(job))
                    await self._git("update-ref", f"refs/heads/{name}", commit)
                return name
        return None

    async def settle(self, job: LaneId, result: str | None) -> None:
        """Take back a move that a crash or a cancel has kept from being the job's result."""
        if not (move := self._move_of(job)).exists():
            return
        name, before, after = move.read_text().split()
        if after != result:
            with suppress(GitError):  # It has not moved, or has moved on since.
                await self._git("update-ref", f"refs/heads/{name}", before, after)
        move.unlink(missing_ok=True)

    def _move_of(self, job: LaneId) -> Path:
        return self._folder / "moves" / ".".join(job)

    async def branches(self, prefix: str = _RESULTS) -> list[ResultBranch]:
        if not self.path.exists():
            return []
        style = "--format=%(refname:lstrip=2) %(objectname) %(committerdate:iso-strict)"
        rows = map(str.split, (await self._git("for-each-ref", style, "refs/heads/")).splitlines())
        return [
            ResultBranch(name=name, commit=commit, committed_at=datetime.fromisoformat(when))
            for name, commit, when in rows
            if name.startswith(prefix)
        ]

    async def drop(self, *branches: str) -> None:
        if commands := "".join(f"delete refs/heads/{branch}\n" for branch in branches):
            await git_bytes(self.path, "update-ref", "--stdin", stdin=commands.encode())

    async def _remove_unused_trees(self) -> None:
        trees = (self._folder / "trees").iterdir()
        unused = [tree for tree in trees if time.time() - tree.stat().st_mtime > _TREE_SECONDS]
        for tree in unused:
            await asyncio.to_thread(shutil.rmtree, tree)
        if unused:
            await self._git("worktree", "prune")

    async def _git(self, *arguments: str | Path) -> str:
        return await git(self.path, *arguments)

    @asynccontextmanager
    async def _lock(self) -> AsyncIterator[None]:
        make_private_in(self._folder.parent, self._folder)
        for name in ("pins", "trees", "histories", "moves"):
            (self._folder / name).mkdir(exist_ok=True)
        async with mirror_lock(self._folder):
            yield
