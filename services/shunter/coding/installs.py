"""Keeps what a project's `setup` and a task's commands install, as layers for later steps."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from shunter.base.digests import digest
from shunter.base.globs import matcher
from shunter.base.paths import make_private_in, remove_tree
from shunter.bus.log import Log
from shunter.bus.milestones import milestones
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.repository import commits
from shunter.repository.mirror import Mirror, mirror_lock
from shunter.repository.workspace import Workspace, workspaces_dir

from .decide import broken
from .output import plain
from .runners.base import Command, Plan, Run, Runner
from .runners.layers import Layer
from .runners.watchdog import OverLimit

MOST_LAYERS = 20
"""The kernel takes the paths of all layers of a place as one option, of at most 4 KB."""
_SETUP_DAYS = 14
_SHOWN_LINES = 30
_is_lock_file = matcher(
    """
    *.lock *.lockb *-lock.json *-lock.yaml npm-shrinkwrap.json requirements*.txt requirements/*.txt
    pylock*.toml go.sum package.json pyproject.toml setup.py setup.cfg Cargo.toml go.mod pom.xml
    .python-version .nvmrc
    """.split()  # noqa: SIM905
)


class Installs:
    """Those of one task. A layer appears whole or not at all, and never changes."""

    def __init__(self, config: Config, project: str, lane: LaneId) -> None:
        self._mirror = Mirror(config, project, lane.client)
        self._tasks = _folder(config) / "tasks" / f"{lane.client}.{lane.scope}"
        self._setups = _folder(config) / "setups" / f"{lane.client}.{project}"

    def of_the_task(self) -> list[Layer]:
        return [Layer(folder) for folder in sorted(self._tasks.glob("*"))]

    async def layers(
        self, runner: Runner, plan: Plan, base: str, show: Callable[[str], None]
    ) -> tuple[Layer, ...]:
        """For a step of this plan. The project's `setup` runs first, unless its result is kept."""
        if not (plan.project.setup and plan.steps):
            return tuple(self.of_the_task())
        if not runner.keeps_installs:
            fix = "Remove it, and install the dependencies in the image or in `verify`."
            raise broken("setup", f"projects.{plan.project_name}.setup needs bubblewrap. {fix}")
        # It has the network unasked, so it never runs code that a model has written.
        commit = await self._mirror.fork_point(base)
        entries = await commits.entries(self._mirror.path, commit)
        locks = {name: entry.blob for name, entry in entries.items() if _is_lock_file(name)}
        settings = plan.project.model_dump(mode="json", include={"setup", "env", "toolchains"})
        folder = self._setups / digest(settings, plan.project.origin, locks)[:12]
        if not folder.exists():
            make_private_in(self._setups.parents[1], self._setups)
            async with mirror_lock(self._setups):
                if not folder.exists():
                    (await self._set_up(runner, plan, commit, show)).folder.rename(folder)
        os.utime(folder)
        return (Layer(folder), *self.of_the_task())

    async def keep(self, plan: Plan, run: Run) -> bool:
        """Keep what the plan's one step has installed, for the task. False if that is nothing."""
        layer = await _finished(plan, run)
        if not layer.contents():
            return False
        make_private_in(self._tasks.parents[1], self._tasks)
        layer.folder.rename(self._tasks / f"{time.time_ns():x}")
        return True

    async def _set_up(
        self, runner: Runner, plan: Plan, commit: str, show: Callable[[str], None]
    ) -> Layer:
        workspace, last_lines = plan.workspace.for_setup(), deque[str](maxlen=_SHOWN_LINES)
        await workspace.create(self._mirror, "setup", commit)
        plan = replace(plan, workspace=workspace, steps=("verify",), new_layer=new_layer(workspace))
        run, command = await runner.open(plan, show), plan.project.setup or ""

        def on_line(line: str) -> None:
            last_lines.append(plain(line))
            show(plain(line))

        show(f"Setting the project up: {command}")
        shell = Command(["sh", "-c", command], plan.project.env)
        prepare = partial(workspace.check_out, "verify")
        try:
            code = await run.step("verify", shell, prepare, plan.time_limit, on_line)
            if code == 0:
                return await _finished(plan, run, with_generated_files=True)
            ending = f"exits with {code}"
        except TimeoutError:
            ending = f"takes longer than projects.{plan.project_name}.verify_timeout"
        except OverLimit as passed:
            ending = f"was stopped at the limit of {passed}"
        cause = f"The project's setup, `{command}`, {ending}."
        raise broken("setup", "\n".join([cause, *last_lines])[:6000])


def new_layer(workspace: Workspace) -> Layer:
    """It lies in the step's folder, so it counts towards the limit on disk."""
    return Layer(workspace.clone_of("verify").with_name("layer"))


async def forget_unused(log: Log, config: Config) -> None:
    """Remove the layers of tasks that have ended, and the setups that nothing has used for long."""
    for folder in _folder(config).glob("tasks/*"):
        client, task = folder.name.split(".")
        if not (await milestones(log, client, task)).open:
            await asyncio.to_thread(remove_tree, folder)
    for folder in _folder(config).glob("setups/*/*/"):
        if time.time() - folder.stat().st_mtime > _SETUP_DAYS * 86400:
            # Renamed first, so that half a folder is never taken for a setup's result.
            await asyncio.to_thread(remove_tree, folder.rename(folder.with_suffix(".old")))


async def _finished(plan: Plan, run: Run, *, with_generated_files: bool = False) -> Layer:
    """The plan's new layer, with the dependencies that the step has put into its clone itself."""
    assert plan.new_layer, "only a step with a layer of its own installs"
    layer, clone = plan.new_layer, plan.workspace.clone_of("verify")
    found, mounted = await plan.workspace.installed_by("verify"), layer.contents()
    for name in found.folders + found.files if with_generated_files else found.folders:
        place = Path(run.places("verify").clone, name)
        if place not in mounted and not (clone / name).is_symlink():
            (clone / name).rename(layer.add(place))
    await asyncio.to_thread(layer.drop_what_is_empty)
    return layer


def _folder(config: Config) -> Path:
    return workspaces_dir(config) / "installs"
