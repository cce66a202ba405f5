"""Runs an attempt as one Kubernetes Job, which outlives its worker and is then adopted.

The Job and its Pod are polled. A watch would save little, and can expire.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from pathlib import Path

from shunter.base.cancellation import stop
from shunter.config.coding import AgentConfig
from shunter.config.root import Config
from shunter.repository.workspace import Workspace
from shunter_schemas import Step
from shunter_schemas.settings import seconds_in

from ..decide import Fault, agent_failed, broken, interrupted
from . import manifests
from .base import (
    SCRIPT,
    Command,
    Limit,
    OnLine,
    Places,
    Plan,
    Run,
    Runner,
    lines_of,
    write_script,
)
from .cluster import Cluster
from .pods import Ended, Pending, Running, state_of

_LAST_READS = 5
_NOT_ROOT = 1000


class Kubernetes(Runner):
    outlives_its_worker = True

    def __init__(self, config: Config) -> None:
        self._config = config
        self._cluster = Cluster(config.coding.kubernetes)

    def program_of(self, name: str, agent: AgentConfig) -> str:
        if agent.image is None:
            raise agent_failed("not_ready", f"It has no image. Set coding.agents.{name}.image.")
        if agent.bills_elsewhere and agent.secret is None:
            fix = f"Set coding.agents.{name}.secret."
            raise agent_failed("not_ready", f"On Kubernetes its key comes from a Secret. {fix}")
        return agent.command or agent.preset.program or ""

    async def check(self) -> str:
        await self._cluster.job("shunter-check")
        return f"Agents run as Jobs in the namespace {self._config.coding.kubernetes.namespace}."

    async def open(self, plan: Plan, waiting: Callable[[str], None]) -> Run:
        if plan.steps and not plan.image:
            raise broken("sandbox", f"It has no image. Set projects.{plan.project_name}.image.")
        run = _JobRun(self._config, self._cluster, plan, waiting)
        await run.create()
        return run

    async def end(self, workspace: Workspace) -> None:
        """A Job whose last step has ended is left for five minutes, for its logs."""
        with suppress(Fault):  # Then its own deadline ends it.
            if job := await self._cluster.job(workspace.name):
                with suppress(Fault):
                    pod = await self._cluster.pod_of(job)
                    if isinstance(state_of("verify", job, pod, None), Ended):
                        return
                await self._cluster.delete_job(workspace.name)

    async def close(self) -> None:
        await self._cluster.close()


class _JobRun(Run):
    def __init__(
        self, config: Config, cluster: Cluster, plan: Plan, waiting: Callable[[str], None]
    ) -> None:
        self._settings = config.coding.kubernetes
        self._cluster = cluster
        self._plan = plan
        self._poll = config.tuning.kubernetes_poll
        self._waiting = waiting
        self._places = Places(config.endpoint or "", manifests.HOME, "python3")
        self._user = os.geteuid() or _NOT_ROOT  # The worker must be able to remove what it writes.
        self._pod = ""
        self._lines_read = 0

    def places(self, step: Step) -> Places:
        return self._places

    async def create(self) -> None:
        plan = self._plan
        if plan.steps and self._script(plan.steps[0]).exists():
            if await self._cluster.job(plan.workspace.name) is None:
                raise interrupted("Its Job has been deleted.")  # A second would find a used clone.
        elif plan.steps:
            manifest = manifests.job(plan, self._settings, self._places, self._user)
            job = await self._cluster.create_job(manifest)
            await self._cluster.create_config_map(
                manifests.config_map(plan, job["metadata"]["uid"])
            )

    async def step(
        self,
        step: Step,
        command: Command,
        prepare: Callable[[], Awaitable[None]],
        limit: Limit,
        on_line: OnLine,
    ) -> int:
        if not self._script(step).exists():
            await prepare()
            await asyncio.to_thread(self._hand_to_pod, self._plan.workspace.clone_of(step))
            write_script(self._script(step).parent, step, self._places, command)
        self._lines_read = 0
        if isinstance(state := await self._begun(step), Running):
            released = datetime.fromtimestamp(self._script(step).stat().st_mtime, UTC)
            async with limit(max(state.since, released)):
                state = await self._follow(step, on_line)
        for _ in range(_LAST_READS):
            with suppress(ConnectionError):
                await self._read(step, on_line, follow=False)
                break
            await asyncio.sleep(self._poll)
        return state.exit_code

    async def skip(self, step: Step) -> None:
        if step in self._plan.steps and not self._script(step).exists():
            write_script(self._script(step).parent, step, self._places, Command(["true"]))

    async def finish(self, *, succeeded: bool) -> None:
        await self.skip("old_tests")
        await self.skip("broken")
        if self._plan.steps and not self._script("verify").exists():
            outcome = Command(["true" if succeeded else "false"])
            write_script(self._script("verify").parent, "verify", self._places, outcome)
            with suppress(Fault, TimeoutError):
                async with asyncio.timeout(_LAST_READS * self._poll):
                    await self._ended("verify")

    async def _begun(self, step: Step) -> Running | Ended:
        give_up = time.monotonic() + seconds_in(self._settings.start_timeout)
        while isinstance(state := await self._state(step), Pending):
            if time.monotonic() > give_up:
                raise state.fault
            if state.fault.failure.code == "unschedulable":  # The cluster may yet grow.
                self._waiting(state.fault.failure.message)
            await asyncio.sleep(self._poll)
        return state

    async def _follow(self, step: Step, on_line: OnLine) -> Ended:
        """The outcome comes from the Pod, as a log may end early, or never."""

        async def keep_reading() -> None:
            while True:
                with suppress(ConnectionError):
                    await self._read(step, on_line, follow=True)
                await asyncio.sleep(self._poll)

        tasks = reading, ending = (
            asyncio.create_task(keep_reading()),
            asyncio.create_task(self._ended(step)),
        )
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                reading.result()
            return ending.result()
        finally:
            await stop(*tasks)

    async def _ended(self, step: Step) -> Ended:
        while not isinstance(state := await self._state(step), Ended):  # noqa: ASYNC110
            await asyncio.sleep(self._poll)
        return state

    async def _read(self, step: Step, on_line: OnLine, *, follow: bool) -> None:
        """Pass on the lines that are new. Only the log of an ended step may end in half a line."""
        number = 0
        async with aclosing(
            self._cluster.log(self._pod, manifests.container_of(step), follow=follow)
        ) as chunks:
            async for line in lines_of(chunks):
                number += 1
                if number > self._lines_read and (line.endswith(b"\n") or not follow):
                    self._lines_read = number
                    on_line(line.decode(errors="replace"))

    async def _state(self, step: Step) -> Pending | Running | Ended:
        job = await self._cluster.job(self._plan.workspace.name)
        if pod := job and await self._cluster.pod_of(job):
            self._pod = pod["metadata"]["name"]
        agent = self._plan.agent
        return state_of(step, job, pod, agent.image if agent else None)

    def _script(self, step: Step) -> Path:
        return self._plan.workspace.control_of(step) / SCRIPT

    def _hand_to_pod(self, clone: Path) -> None:
        if self._user != os.geteuid():
            for path in (clone, *clone.rglob("*")):
                os.chown(path, self._user, self._user, follow_symlinks=False)
