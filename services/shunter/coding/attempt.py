"""One attempt: check the baseline, let the agent work, commit its change, and verify that."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any

from shunter.base.git import GitError
from shunter.base.text import shortened
from shunter.bus.log import Log
from shunter.config.agents import Agent
from shunter.config.root import Config
from shunter.config.secrets import HIDDEN
from shunter.engine.effects import Job
from shunter.prompting.prompts import Prompts
from shunter.rules.secret_files import SecretFiles
from shunter.stores.mirror import Mirror
from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    CodingAdopted,
    CodingCompleted,
    CodingFailed,
    CodingRequested,
    CodingRetrying,
    CodingStarted,
    Failure,
    Outcome,
    OutputKind,
    Step,
    Verification,
)
from shunter_schemas.settings import seconds_in

from . import checks, decide
from .agents import ADAPTERS
from .agents.assignment import Assignment, Endpoint, Report
from .deadline import Deadline
from .decide import Fault, agent_failed, broken
from .output import Output, plain
from .runners.base import POSTSCRIPT, Command, OnLine, Plan, Run, Runner
from .workspace import Change, Workspace

_KEPT_LINES, _KEPT_CHARACTERS = 400, 20_000
_LAST_WORDS = 5
_NOTHING_SPENT = Report(cost_usd=Decimal(0), ended=True)
_NEVER_BEGAN = ("image_pull", "unschedulable", "pod")
_UNCOMMITTED = "The checkout has uncommitted changes, which the job did not see."


@dataclass(frozen=True)
class Services:
    """The dependencies that all attempts share."""

    log: Log
    config: Config
    prompts: Prompts
    runner: Runner


class CodingAttempt:
    def __init__(
        self,
        services: Services,
        job: Job[CodingRequested],
        claim: CodingStarted,
        agent: Agent,
        model: str | None,
        token: str,
    ) -> None:
        self.claim = claim
        self._services = services
        self._job = job
        self._agent = agent
        self._model = model
        self._token = token
        self._project = services.config.projects[claim.project]
        self._verify = checks.command_for(self._project.verify, job.request.verify)
        self._mirror = Mirror(services.config, claim.project, job.message.client)
        self._workspace = Workspace(
            services.config, job.lane.id, claim.attempt, self._project.readable
        )
        self._output = Output(services.log, job.lane.id, claim, job.message)
        self._deadline = Deadline(services.log, job.lane.id, claim.attempt, claim.deadline_seconds)
        self._report = Report() if isinstance(claim, CodingAdopted) else _NOTHING_SPENT
        self._checks: dict[str, Verification] = {}
        self._last_words: deque[str] = deque(maxlen=_LAST_WORDS)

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
        run = await self._services.runner.open(plan := self._plan(known), self._output.waiting)
        if self._verify and known is None:
            known = await self._check(run, "baseline", self._verify)
            decide.check_baseline(claim.project, known, own)
        await self._work(run, plan, known, files)
        change = await self._commit()
        failure = self._report.failure
        if change is None or (failure and not self._verify):
            await run.finish(succeeded=False)
            raise decide.no_result(failure, changed=change is not None, said=self._last_words)
        changed_tests = await self._check_old_tests(run, change, files)
        if self._verify:
            after = await self._check(run, "verify", self._verify)
            decide.check_verification(claim.project, known, after, own)
        await run.finish(succeeded=True)
        await self._workspace.hand_over(self._mirror, claim.branch)
        return CodingCompleted(
            **self._told(),
            **vars(change),
            reply_to=self._job.request.reply_to,
            repository=str(self._mirror.path),
            branch=claim.branch,
            base=claim.base,
            changed_tests=changed_tests,
            unofficial=bool(self._verify and not self._project.verify),
            remark=_UNCOMMITTED if await self._mirror.has_uncommitted_changes() else None,
        )

    def _plan(self, baseline: Verification | None) -> Plan:
        wanted: dict[Step, object] = {
            "baseline": self._verify and baseline is None,
            "agent": not self._agent.config.remote,
            "old_tests": self._project.verify,
            "verify": self._verify,
        }
        prompts, job = self._services.prompts, self._job
        projects = self._services.config.projects.values()
        return Plan(
            workspace=self._workspace,
            project_name=self.claim.project,
            project=self._project,
            agent_name=self._agent.name,
            agent=self._agent.config,
            steps=tuple(step for step, needed in wanted.items() if needed),
            instructions=decide.instructions(prompts, job.request, job.state, self._verify),
            seconds=self._deadline.seconds + 3 * seconds_in(self._project.verify_timeout),
            ssh_keys=tuple(project.ssh_key for project in projects if project.ssh_key),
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
            await self._workspace.put_back(whole, self.claim.base, inline)
            await self._check(run, "old_tests", command)
        else:
            await run.skip("old_tests")
        return changed

    async def _check(self, run: Run, step: Step, command: str) -> Verification:
        lines: deque[str] = deque(maxlen=_KEPT_LINES)

        def on_line(line: str) -> None:
            lines.append(line := plain(line)[:_KEPT_CHARACTERS])
            self._output.add("progress", line)

        self._output.begin(step, "command", command)
        prepare = partial(self._workspace.check_out, step)
        seconds = seconds_in(self._project.verify_timeout)
        try:
            shell = Command(["sh", "-c", command], self._project.env)
            code = await run.step(step, shell, prepare, lambda _: asyncio.timeout(seconds), on_line)
        except TimeoutError:
            code = None
        output = "\n".join(lines)[-_KEPT_CHARACTERS:]
        found = Verification(command=command, exit_code=code, output=output)
        self._checks["verification" if step == "verify" else step] = found
        return found

    async def _work(
        self, run: Run, plan: Plan, baseline: Verification | None, files: set[str]
    ) -> None:
        postscript = decide.postscript(self._services.prompts, baseline)
        agent, places = self._agent, run.places("agent")
        (self._workspace.control_of("agent") / POSTSCRIPT).write_text(postscript, "utf-8")
        self._output.begin("agent", "progress", "The agent begins.")
        remote, secret = agent.config.remote, SecretFiles(self._project.readable)
        assignment = Assignment(
            name=self._workspace.name,
            adopted=isinstance(self.claim, CodingAdopted),
            agent=agent.config,
            project=self._project,
            prompt=plan.instructions + postscript,
            files=[
                name for name in decide.existing(self._job.request, files) if name not in secret
            ],
            verify=self._verify,
            poll_seconds=self._services.config.tuning.jules_poll,
            model=self._model,
            endpoint=self._endpoint(places.endpoint),
            program="" if remote else self._services.runner.program_of(agent.name, agent.config),
            places=places,
            deadline=self._deadline,
            say=partial(self._say, places.clone),
            execute=partial(self._execute, run),
        )
        self._report = assignment.report
        try:
            await ADAPTERS[agent.config.kind](assignment)
        except TimeoutError:
            raise decide.timed_out(agent.name, self._deadline.seconds) from None
        except Fault as fault:
            if fault.failure.code in _NEVER_BEGAN:
                self._report = _NOTHING_SPENT
            raise
        if self._report.failure:
            self._output.add("error", self._report.failure)

    async def _execute(self, run: Run, command: Command, on_line: OnLine) -> None:
        def read(line: str) -> None:
            on_line(plain(line).replace(self._token, HIDDEN))

        prepare = partial(self._workspace.check_out, "agent")
        command = replace(command, env={**self._project.env, **command.env})
        code = await run.step("agent", command, prepare, self._deadline.counting, read)
        if code and not self._report.failure:
            self._report.failure = f"It exited with {code}."

    def _endpoint(self, url: str) -> Endpoint | None:
        if (model := self._services.config.models.get(self.claim.model or "")) is None:
            return None
        return Endpoint(url, self._token, model.fixed_context, model.output_cap)

    def _say(self, clone: str, kind: OutputKind, text: str) -> None:
        if kind in ("file_read", "file_written") and PurePath(text).is_relative_to(clone):
            text = str(PurePath(text).relative_to(clone))
        self._last_words.append(shortened(text, 300))
        self._output.add(kind, text)

    async def _commit(self) -> Change | None:
        base, message = self.claim.base, decide.commit_message(self._job.request, self.claim)
        try:
            if self._agent.config.remote:
                return await self._workspace.commit_patch(base, self._report.patch or "", message)
            return await self._workspace.commit_clone(base, message)
        except (GitError, OSError) as error:
            raise agent_failed("error", f"Its change can't be committed. {error}") from None

    def _failed(self, failure: Failure) -> Outcome | AttemptFailed:
        if failure.kind == "broken_environment":
            reply_to = self._job.request.reply_to
            return CodingFailed(**self._told(), reply_to=reply_to, failure=failure)
        return CodingRetrying(**self._told(), failure=failure)

    def _told(self) -> dict[str, Any]:
        report = self._report
        charge = decide.charge(self.claim, report.cost_usd, sure=report.ended)
        return charge | self._checks | {"url": report.url}
