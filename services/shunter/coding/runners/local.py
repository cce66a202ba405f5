"""Runs steps as this worker's own subprocesses. By itself, that is with no sandbox."""

import asyncio
import math
import os
import shutil
import sys
from asyncio.subprocess import DEVNULL
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import psutil

from shunter.base.cancellation import stop
from shunter.base.paths import agent_dir
from shunter.config.coding import AgentConfig, CommandLimits, Grants
from shunter.config.root import Config
from shunter.repository.workspace import Workspace
from shunter_schemas import Step

from ..decide import agent_failed, broken
from .base import (
    SCRIPT,
    Command,
    Limit,
    OnLine,
    Places,
    Plan,
    Run,
    Runner,
    check_key,
    lines_of,
    write_script,
)
from .watchdog import OverLimit, Watchdog

_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_MARK = "SHUNTER_ATTEMPT"


class Unsandboxed(Runner):
    def __init__(self, config: Config) -> None:
        self.config = config

    def program_of(self, name: str, agent: AgentConfig) -> str:
        if agent.bills_elsewhere:
            check_key(name, agent)
        if missing := agent.missing_folder:
            fix = f"Correct coding.agents.{name}."
            raise agent_failed("not_ready", f"There is no folder {missing}. {fix}")
        wanted = agent.command or agent.preset.program or ""
        # OpenHands is a library, and only its own environment's Python has it.
        elsewhere = [] if wanted == "python" else [*_bins(agent), *os.get_exec_path()]
        folders = [str(agent_dir(agent.kind) / "bin"), *elsewhere]
        if found := shutil.which(wanted, path=os.pathsep.join(folders)):
            path = Path(found).absolute()
            return str(path if is_environment(path.parent.parent) else path.resolve())
        install = "Install it" if agent.command else f"Run `shunter agent install {name}`"
        fix = f"{install}, or set coding.agents.{name}.command."
        raise agent_failed("not_ready", f"Its program is not installed. {fix}")

    async def check(self) -> str:
        return "No sandbox: agents can read and change all that this user can."

    async def open(self, plan: Plan, waiting: Callable[[str], None]) -> Run:
        if plan.steps:
            await self.check()
        if missing := plan.project.missing_folder:
            fix = f"Correct projects.{plan.project_name}."
            raise broken("sandbox", f"There is no folder {missing}. {fix}")
        (given := plan.workspace.path / "given").mkdir(exist_ok=True)
        for name, text in plan.given.items():
            (given / name).write_text(text, "utf-8")
        return await self._run(plan)

    async def end(self, workspace: Workspace) -> None:
        await asyncio.to_thread(_kill_marked, workspace)

    async def _run(self, plan: Plan) -> Run:
        return LocalRun(self, plan)


class LocalRun(Run):
    def __init__(self, runner: Unsandboxed, plan: Plan) -> None:
        self.runner = runner
        self.plan = plan

    def places(self, step: Step) -> Places:
        workspace = self.plan.workspace
        return Places(
            endpoint=self.runner.config.endpoint or "",
            home=str(workspace.path / step),
            python=sys.executable,
            clone=str(workspace.clone_of(step)),
            given=str(workspace.path / "given"),
            control=str(workspace.control_of(step)),
        )

    def grants(self, step: Step) -> Sequence[Grants]:
        agent = self.plan.agent if step == "agent" else None
        return (self.plan.project, agent) if agent else (self.plan.project,)

    async def wrapper(self, step: Step, held: AsyncExitStack) -> Sequence[str]:
        """The arguments that go before the step's command line."""
        return ()

    async def step(
        self,
        step: Step,
        command: Command,
        prepare: Callable[[], Awaitable[None]],
        limit: Limit,
        on_line: OnLine,
    ) -> int:
        await prepare()
        places = self.places(step)
        if limits := self.plan.limits:
            command = replace(command, preamble=f"{self.hard_limits(limits)}\n{command.preamble}")
        write_script(self.plan.workspace.control_of(step), step, places, command)
        async with AsyncExitStack() as held:
            argv = [*await self.wrapper(step, held), "/bin/sh", f"{places.control}/{SCRIPT}"]
            async with limit(datetime.now(UTC)):
                return await self._execute(step, argv, on_line)

    def hard_limits(self, limits: CommandLimits) -> str:
        """Those that the kernel holds between two looks of the watchdog. Blocks have 512 bytes."""
        return f"ulimit -f {math.ceil(limits.disk_gb * 2**21) + 2048}"

    def scratch_folders(self, step: Step) -> Sequence[str]:
        """The file systems in memory that only this step has."""
        return ()

    def own_programs(self, step: Step) -> tuple[Sequence[Path], Mapping[str, str]]:
        """The folders for PATH, and the variables, that were found with no settings."""
        return (), {}

    def _environment(self, step: Step) -> dict[str, str]:
        """Nothing of this worker's own. An agent's key goes here, and so never into a file."""
        granted = (folder for each in self.grants(step) for folder in _bins(each))
        found, variables = self.own_programs(step)
        path = os.pathsep.join([*granted, *map(str, found), *_SYSTEM_PATH])
        env = {**variables, "PATH": path, "HOME": self.places(step).home, "LANG": "C.UTF-8"}
        agent = self.plan.agent
        if step == "agent" and agent and agent.api_key_env:
            env[agent.preset.key_variable or agent.api_key_env] = agent.api_key or ""
        return env | {_MARK: str(self.plan.workspace.path)}

    async def _execute(self, step: Step, argv: list[str], on_line: OnLine) -> int:
        env = self._environment(step)
        watchdog = None
        if limits := self.plan.limits:
            watchdog = Watchdog(limits, self.plan.workspace.path / step, self.scratch_folders(step))
            await watchdog.begin()
        # With asyncio's own pipe, a daemon that kept it open would keep `wait` from returning.
        readable, writable = os.pipe()
        reader = asyncio.StreamReader()
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(readable, "rb")
        )
        async with AsyncExitStack() as held:
            held.callback(pipe.close)
            try:
                process = await asyncio.create_subprocess_exec(
                    *argv, env=env, stdin=DEVNULL, stdout=writable, stderr=writable,
                    start_new_session=True,
                )  # fmt: skip
            finally:
                os.close(writable)
            ending = asyncio.create_task(self._outlast(process))
            held.push_async_callback(stop, ending)
            await asyncio.sleep(0)  # Once the task has begun, stopping it ends the process.
            if watchdog:
                watching = asyncio.create_task(watchdog.watch(process.pid))
                held.push_async_callback(stop, watching)
            async for line in lines_of(_chunks(reader)):
                on_line(line.decode(errors="replace"))
            if watchdog and watchdog.passed:
                raise OverLimit(watchdog.passed)
            return await ending

    async def _outlast(self, process: asyncio.subprocess.Process) -> int:
        """However the wait for the process ends, none of its tree is left."""
        try:
            return await process.wait()
        finally:
            if process.returncode is None:
                with suppress(psutil.Error):
                    top = psutil.Process(process.pid)
                    _kill([*top.children(recursive=True), top])
                await process.wait()
            await self.runner.end(self.plan.workspace)


def is_environment(folder: Path) -> bool:
    """Python's or conda's."""
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await reader.read(1 << 16):
        yield chunk
        await asyncio.sleep(0)  # A flood of output must not starve the worker's heartbeats.


def _bins(grants: Grants) -> list[str]:
    choices = ((folder / "bin", folder / ".bin", folder) for folder in grants.toolchains)
    return [str(next(filter(Path.is_dir, each), each[-1])) for each in choices]


def _kill_marked(workspace: Workspace) -> None:
    """A daemon leaves its parent and its session, but keeps its environment."""

    def is_marked(process: psutil.Process) -> bool:
        try:
            return process.environ().get(_MARK) == str(workspace.path)
        except psutil.Error:
            return False

    while marked := list(filter(is_marked, psutil.process_iter())):
        _kill(marked)


def _kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
