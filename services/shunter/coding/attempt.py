"""One attempt: check the baseline, commit the change, and verify that."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.engine import forks
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Job
from shunter.engine.journal import Lane
from shunter.prompting.prompts import Prompts
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror
from shunter.repository.workspace import Change, Workspace
from shunter.stores.access.projects import Projects
from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    CodingCompleted,
    CodingFailed,
    CodingRequested,
    CodingRetrying,
    CodingStarted,
    Failure,
    Outcome,
    Step,
    Verification,
)
from shunter_schemas.settings import seconds_in

from . import checks, decide
from .decide import Fault, agent_failed, broken
from .installs import Installs, forget_unused
from .output import Output, plain
from .runners.base import Command, Plan, Run, Runner
from .runners.watchdog import OverLimit
from .tally import Tally

_KEPT_LINES, _KEPT_CHARACTERS = 400, 20_000
_KILLED = 137

logger = structlog.get_logger()


@dataclass(frozen=True)
class Services:
    """The dependencies that all attempts share."""

    log: Log
    config: Config
    prompts: Prompts
    runner: Runner


def ssh_keys_in(config: Config) -> tuple[Path, ...]:
    return tuple(project.ssh_key for project in config.projects.values() if project.ssh_key)


async def config_for(services: Services, client: str, project: str) -> Config | None:
    """It has every project, as a sandbox hides all their keys. None without this one."""
    projects = await Projects(services.log.js, services.config).all()
    if project not in projects or client not in projects[project].clients:
        return None
    return services.config.model_copy(update={"projects": projects})


async def clear(services: Services, job: LaneId, attempt: int) -> None:
    """Each attempt is cleared before the next begins, so only the latest can be left."""
    if (workspace := Workspace(services.config, job, attempt)).path.exists():
        await services.runner.end(workspace)
        with litter_fails_nothing():
            await workspace.remove()


async def tidy_up(services: Services, lane: Lane[EffectState]) -> None:
    """For a job or a command that has ended."""
    await clear(services, lane.id, lane.state.attempts)
    with litter_fails_nothing():
        await forget_unused(services.log, services.config)


@contextmanager
def litter_fails_nothing() -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        logger.warning("job.litter_left", error=str(error))


class ChangeAttempt(ABC):
    """What is the same, whoever makes the change."""

    def __init__(self, services: Services, job: Job[CodingRequested], claim: CodingStarted) -> None:
        self.claim = claim
        self._services = services
        self._job = job
        self._project = services.config.projects[claim.project]
        self._verify = checks.command_for(self._project.verify, job.request.verify)
        self._mirror = Mirror(services.config, claim.project, job.message.client)
        self._workspace = Workspace(services.config, job.lane.id, claim.attempt, self._project)
        self._output = Output(services.log, job.lane.id, claim, job.message)
        self._installs = Installs(services.config, claim.project, job.lane.id)
        self._checks: dict[str, Verification] = {}

    async def run(self) -> Outcome | AttemptFailed:
        result: Outcome | AttemptFailed
        try:
            try:
                result = await self._succeed()
            except Fault as fault:
                result = self._failed(fault.failure)
            except (GitError, OSError) as error:
                result = self._failed(broken("repository", str(error)).failure)
            await self._output.flush()
            return result
        finally:
            await self._output.close()

    def cancelled(self) -> Outcome:
        return CodingFailed(**self._told(), reply_to=self._job.request.reply_to, failure=CANCELLED)

    async def _succeed(self) -> CodingCompleted:
        claim, known = self.claim, decide.baseline_of(self._job.state)
        await self._workspace.create(self._mirror, claim.branch, claim.base)
        files = await self._workspace.files(claim.base)
        own = decide.own_modules(self._job.request, files)
        runner, plan = self._services.runner, self._plan(known)
        layers = await self._installs.layers(runner, plan, claim.base, self._output.waiting)
        run = await runner.open(plan := replace(plan, layers=layers), self._output.waiting)
        if self._verify and known is None:
            known = await self._check(run, "baseline", self._verify)
            decide.check_baseline(claim.project, known, own)
        change = await self._change(run, plan, known, files)
        changed_tests = await self._check_old_tests(run, change, files)
        await self._check_broken_code(run, change, files, known)
        progress = None
        if self._verify:
            after = await self._check(run, "verify", self._verify)
            progress = decide.progress(known, after, self._job.request.instructions)
            if progress is None:
                lacking = await self._workspace.secret_files()
                decide.check_verification(claim.project, known, after, own, lacking)
        await run.finish(succeeded=True)
        handed_over = await self._hand_over(change)
        return handed_over.model_copy(update={"changed_tests": changed_tests, "progress": progress})

    async def _hand_over(self, change: Change) -> CodingCompleted:
        claim, request, lane = self.claim, self._job.request, self._job.lane.id
        kept = await self._workspace.hand_over(claim.branch)
        # A fork is an experiment, which leaves the branches of its original as they are.
        earlier = () if lane.scope.startswith(forks.PREFIX) else request.continues
        moved = await self._mirror.move_on(lane, earlier, kept.commit)
        if moved:
            await self._mirror.drop(claim.branch)
        remarks = [decide.remark(kept.users_files)] if kept.base != claim.base else []
        if self._installs.of_the_task() and not request.unchecked:
            remarks.append("It was checked with what the task has installed, which you may lack.")
        return CodingCompleted(
            **self._told(),
            **vars(change),
            reply_to=request.reply_to,
            repository=str(self._mirror.path),
            branch=moved or claim.branch,
            base=kept.base,
            commit=kept.commit,
            unchecked=request.unchecked.message if request.unchecked else None,
            unofficial=bool(self._verify and not self._project.verify),
            remark=" ".join(remarks) or None,
        )

    def _plan(self, baseline: Verification | None) -> Plan:
        wanted: dict[Step, object] = {
            "baseline": self._verify and baseline is None,
            "old_tests": self._project.verify,
            "broken": self._project.verify,
            "verify": self._verify,
        }
        return Plan(
            workspace=self._workspace,
            project_name=self.claim.project,
            project=self._project,
            steps=tuple(step for step, needed in wanted.items() if needed),
            seconds=len(wanted) * seconds_in(self._project.verify_timeout),
            ssh_keys=ssh_keys_in(self._services.config),
            limits=self._services.config.coding.commands,
        )

    async def _check_old_tests(self, run: Run, change: Change, before: set[str]) -> tuple[str, ...]:
        """Run the project's command with the tests as they were. Gives those that had changed."""
        if not (command := self._project.verify):
            return ()
        whole = checks.tests_among(change.files, before, command)
        rust = [name for name in before.intersection(change.files) if name.endswith(".rs")]
        inline = {}
        for name in sorted(set(rust) - set(whole)):
            old, new = [await self._workspace.read(at, name) for at in (self.claim.base, "HEAD")]
            if new and (restored := checks.with_old_inline_tests(old, new)):
                inline[name] = restored
        if changed := (*whole, *inline):
            await self._workspace.vary("old_tests", inline, whole, self.claim.base)
            await self._check(run, "old_tests", command)
        else:
            await run.skip("old_tests")
        return changed

    async def _check_broken_code(
        self, run: Run, change: Change, before: set[str], baseline: Verification | None
    ) -> None:
        """Run the project's command with the changed code broken, to see that it notices."""
        if not (command := self._project.verify):
            return
        tests = set(checks.tests_among(change.files, before, command))
        present = (await self._workspace.files("HEAD")).intersection(change.files)
        code = checks.code_among(present, tests)
        # A check that was red, and that only changes to the code can have made green, runs it.
        shown_already = baseline and not baseline.passed and set(code) == set(change.files)
        if not code or (shown_already and command == self._verify):
            await run.skip("broken")
            return
        await self._workspace.vary("broken", dict.fromkeys(code, checks.BROKEN_CODE))
        await self._check(run, "broken", command)

    async def _check(self, run: Run, step: Step, command: str) -> Verification:
        lines: deque[str] = deque(maxlen=_KEPT_LINES)
        tally = Tally()

        def on_line(line: str) -> None:
            lines.append(line := plain(line)[:_KEPT_CHARACTERS])
            tally.add(line)
            self._output.add("progress", line)

        self._output.begin(step, "command", command)
        prepare = partial(self._workspace.check_out, step)
        seconds = seconds_in(self._project.verify_timeout)
        try:
            shell = Command(["sh", "-c", command], self._project.env)
            code = await run.step(step, shell, prepare, lambda _: asyncio.timeout(seconds), on_line)
        except TimeoutError:
            code = None
        except OverLimit as passed:
            on_line(f"[It was stopped at the limit of {passed}.]")
            code = _KILLED
        output = "\n".join(lines)[-_KEPT_CHARACTERS:]
        tests = tally.results() if code not in (0, None, _KILLED) else None
        found = Verification(command=command, exit_code=code, output=output, tests=tests)
        self._checks["verification" if step == "verify" else step] = found
        return found

    @abstractmethod
    async def _change(
        self, run: Run, plan: Plan, baseline: Verification | None, files: set[str]
    ) -> Change: ...

    def _failed(self, failure: Failure) -> Outcome | AttemptFailed:
        request = self._job.request
        if failure.kind == "broken_environment" or (
            not request.needs_an_agent and failure.kind != "interrupted"
        ):
            return CodingFailed(**self._told(), reply_to=request.reply_to, failure=failure)
        return CodingRetrying(**self._told(), failure=failure)

    def _told(self) -> dict[str, Any]:
        return decide.charge(self.claim, None, sure=True) | self._checks


class EditsAttempt(ChangeAttempt):
    """The change is in the mirror already, as the commit `edited`."""

    def __init__(
        self, services: Services, job: Job[CodingRequested], claim: CodingStarted, edited: str
    ) -> None:
        super().__init__(services, job, claim)
        self._edited = edited

    async def _succeed(self) -> CodingCompleted:
        if not self._job.request.unchecked:
            return await super()._succeed()
        await self._workspace.create(self._mirror, self.claim.branch, self.claim.base)
        return await self._hand_over(await self._commit())

    async def _change(
        self, run: Run, plan: Plan, baseline: Verification | None, files: set[str]
    ) -> Change:
        try:
            return await self._commit()
        except Fault:
            await run.finish(succeeded=False)
            raise

    async def _commit(self) -> Change:
        message = decide.commit_message(self._job.request, self.claim)
        change = await self._workspace.commit_edits(self.claim.base, self._edited, message)
        if change is None:
            raise agent_failed("no_change", "The edits cancel each other out.")
        return change
