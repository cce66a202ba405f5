"""An attempt in which a coding agent makes the change."""

from collections import deque
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import PurePath
from typing import Any, get_args

from shunter.base.text import shortened
from shunter.config.agents import Agent
from shunter.config.secrets import HIDDEN
from shunter.engine.effects import Job
from shunter.prompting import project_rules
from shunter.repository.git import GitError
from shunter.repository.secret_files import SecretFiles
from shunter.repository.workspace import Change
from shunter_schemas import (
    CodingAdopted,
    CodingRequested,
    CodingStarted,
    OutputKind,
    Step,
    Verification,
)

from . import decide
from .agents import ADAPTERS
from .agents.assignment import Assignment, Endpoint, Report
from .attempt import ChangeAttempt, Services
from .deadline import Deadline
from .decide import Fault, agent_failed
from .output import plain
from .runners.base import POSTSCRIPT, Command, OnLine, Plan, Run
from .runners.watchdog import OverLimit

_LAST_WORDS = 5
_ROOM_FOR_RULES = 12_000
_NOTHING_SPENT = Report(cost_usd=Decimal(0), ended=True)
_NEVER_BEGAN = ("image_pull", "unschedulable", "pod")


class CodingAttempt(ChangeAttempt):
    def __init__(
        self,
        services: Services,
        job: Job[CodingRequested],
        claim: CodingStarted,
        agent: Agent,
        model: str | None,
        token: str,
    ) -> None:
        super().__init__(services, job, claim)
        self._agent = agent
        self._model = model
        self._token = token
        self._deadline = Deadline(services.log, job.lane.id, claim.attempt, claim.deadline_seconds)
        self._report = Report() if isinstance(claim, CodingAdopted) else _NOTHING_SPENT
        self._last_words: deque[str] = deque(maxlen=_LAST_WORDS)

    def _plan(self, baseline: Verification | None) -> Plan:
        plan, job, prompts = super()._plan(baseline), self._job, self._services.prompts
        steps = {*plan.steps, *([] if self._agent.config.remote else ["agent"])}
        return replace(
            plan,
            agent_name=self._agent.name,
            agent=self._agent.config,
            steps=tuple(step for step in get_args(Step) if step in steps),
            instructions=decide.instructions(prompts, job.request, job.state, self._verify),
            seconds=plan.seconds + self._deadline.seconds,
        )

    async def _change(
        self, run: Run, plan: Plan, baseline: Verification | None, files: set[str]
    ) -> Change:
        await self._work(run, plan, baseline, files)
        change, failure = await self._commit(), self._report.failure
        if change is None or (failure and not self._verify):
            await run.finish(succeeded=False)
            raise decide.no_result(failure, changed=change is not None, said=self._last_words)
        return change

    async def _work(
        self, run: Run, plan: Plan, baseline: Verification | None, files: set[str]
    ) -> None:
        texts = await self._workspace.texts(self.claim.base, project_rules.among(files))
        rules = project_rules.told(texts, _ROOM_FOR_RULES)
        postscript = decide.postscript(self._services.prompts, rules, baseline)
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
        except OverLimit as passed:
            raise agent_failed("error", f"It was stopped at the limit of {passed}.") from None
        except Fault as fault:
            if fault.failure.code in _NEVER_BEGAN:
                self._report = _NOTHING_SPENT
            raise
        if self._report.failure:
            self._output.add("error", self._report.failure)

    async def _execute(self, run: Run, command: Command, on_line: OnLine) -> None:
        def read(line: str) -> None:
            on_line(plain(line).replace(self._token, HIDDEN))

        prepare = partial(self._workspace.check_out, "agent", kept=True)
        command = replace(command, env={**self._project.env, **command.env})
        code = await run.step("agent", command, prepare, self._deadline.counting, read)
        if code and not self._report.failure:
            self._report.failure = f"It exited with {code}."

    def _endpoint(self, url: str) -> Endpoint | None:
        if (model := self._services.config.models.get(self.claim.model or "")) is None:
            return None
        return Endpoint(url, self._token, model.task_context, model.output_cap)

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
            return await self._workspace.commit_clone("agent", base, message)
        except (GitError, OSError) as error:
            raise agent_failed("error", f"Its change can't be committed. {error}") from None

    def _told(self) -> dict[str, Any]:
        report = self._report
        charge = decide.charge(self.claim, report.cost_usd, sure=report.ended)
        return charge | self._checks | {"url": report.url}
