"""The coding job as an effect: choose an agent, get it a slot and its money, and begin."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import NoReturn

from shunter.base.errors import suggest
from shunter.bus.queries import Unavailable, ask
from shunter.config.agents import Agent, configured_agent, enabled_agents, only_local
from shunter.config.models import ModelConfig
from shunter.config.root import Config
from shunter.config.settings import EffectiveSettings
from shunter.engine import allowance
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import INTERRUPTED, Attempt, Effect, Job, LaneChanged, Unclaimed
from shunter.engine.handler import RetryLater
from shunter.engine.journal import Lane
from shunter.repository.git import GitError
from shunter.repository.mirror import Mirror, branch_for
from shunter.stores import job_tokens
from shunter.stores.access.projects import Projects
from shunter.stores.approved import REDACTED, allowance_of, changed_by_redaction
from shunter.stores.job_queue import JobQueue, Limit, QueuedJob
from shunter.stores.settings_store import SettingsStore
from shunter.tool_calls.binding import CHANGED
from shunter_schemas import (
    AttemptFailed,
    CloudAction,
    CodingAdopted,
    CodingCompleted,
    CodingFailed,
    CodingQueued,
    CodingRequested,
    CodingRetrying,
    CodingStarted,
    Failure,
    GetCosts,
    Outcome,
    ReserveMoney,
    Route,
)
from shunter_schemas.settings import Consent

from . import decide, selection
from .agent_attempt import CodingAttempt
from .attempt import EditsAttempt, Services, clear, config_for, litter_fails_nothing, tidy_up
from .decide import Fault, agent_failed, broken
from .runners.base import Runner, check_key
from .selection import Choice, NoAgent


def check_ready(runner: Runner, agent: Agent, model: ModelConfig | None) -> str:
    """The agent's program. Raises a Fault if the agent can't be used."""
    name, config = agent.name, agent.config
    if config.remote:
        check_key(name, config)
        return config.url
    if config.bills_elsewhere and not config.network:
        fix = f"Set coding.agents.{name}.network = true."
        raise agent_failed("not_ready", f"It bills elsewhere, so it must reach its provider. {fix}")
    context = None if config.bills_elsewhere else model and model.task_context
    if context and context < (least := config.preset.least_context):
        cause = f"It needs a context of {least}, and its model has {context}."
        raise agent_failed("not_ready", f"{cause} Raise the model's context, or choose another.")
    return runner.program_of(name, config)


class RunJob(Effect[CodingRequested]):
    def __init__(self, services: Services) -> None:
        self._services = services
        self._config = services.config
        self._settings = SettingsStore(services.log.js, services.config)
        self._projects = Projects(services.log.js, services.config)
        self._slots = JobQueue(services.log.js)

    async def begin(self, job: Job[CodingRequested]) -> Attempt | Unclaimed:
        request = job.request
        settings = await self._settings.of(job.message.client, request.project)
        config = await config_for(self._services, job.message.client, request.project)
        if isinstance(claim := job.state.claim, CodingStarted):
            if config is None:
                return CodingRetrying(**decide.unreported(job.state), failure=INTERRUPTED)
            return self._adopted(job, claim, config, settings)
        await clear(self._services, job.lane.id, job.state.attempts)
        if config is None:
            gone = f'Client "{job.message.client}" has no project "{request.project}" any more.'
            return self.failed(job.state, request.reply_to, broken("repository", gone).failure)
        await Mirror(config, request.project, job.lane.id.client).settle(job.lane.id, None)
        if request.binding not in (None, config.projects[request.project].binding):
            return self.failed(job.state, request.reply_to, CHANGED)
        if not request.needs_an_agent:
            return await self._verify_edits(job, config)
        if await changed_by_redaction(
            self._services.log, job.lane.id, request.arguments, request.approval
        ):
            return self.failed(job.state, request.reply_to, REDACTED)
        try:
            choice, must_ask = await self._choose(job, config, settings)
        except NoAgent as why:
            return self.failed(job.state, request.reply_to, decide.all_failed(job.state, str(why)))
        try:
            check_ready(
                self._services.runner, choice.agent, self._config.models.get(choice.model or "")
            )
            if must_ask:
                await self._slots.release(job.lane.id.filter)
                wish = CloudAction(
                    spender="job",
                    model=choice.agent.name,
                    reason=choice.reason,
                    project=request.project,
                )
                return allowance.pause(request, job.seq, wish, settings)
            return await self._first_claim(job, choice, config, settings)
        except Fault as fault:
            if fault.failure.kind == "broken_environment":
                return self.failed(job.state, request.reply_to, fault.failure)
            unused = decide.unreported(job.state)
            return CodingRetrying(**unused, agent=choice.agent.name, failure=fault.failure)

    def lost(self, request: CodingRequested, state: EffectState) -> AttemptFailed | None:
        claim = state.claim
        assert isinstance(claim, CodingStarted)
        agent, runner = self._config.coding.agents.get(claim.agent), self._services.runner
        unchanged = claim.runner == self._config.coding.runner
        if (
            agent
            and unchanged
            and request.needs_an_agent
            and (agent.remote or runner.outlives_its_worker)
        ):
            return None
        return CodingRetrying(**decide.unreported(state), failure=INTERRUPTED)

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return CodingFailed(**decide.unreported(state), reply_to=reply_to, failure=failure)

    async def tidy(self, request: CodingRequested, lane: Lane[EffectState]) -> None:
        await self._slots.release(lane.id.filter)
        await tidy_up(self._services, lane)
        config = await self._projects.config_with(request.project)
        if request.project in config.projects:
            # A crash or a cancel may have come between an attempt's branch and its result.
            result = lane.last and lane.last.data
            mirror = Mirror(config, request.project, lane.id.client)
            with litter_fails_nothing():
                await mirror.settle(lane.id, getattr(result, "commit", None))
                for branch in await mirror.branches(branch_for(lane.id, decide.about(request))):
                    if not (isinstance(result, CodingCompleted) and result.branch == branch.name):
                        await mirror.drop(branch.name)

    async def _verify_edits(self, job: Job[CodingRequested], config: Config) -> Attempt | Outcome:
        request, lane, most = job.request, job.lane.id, config.coding.commands.at_once
        limit = Limit(of="checks", most=most, reason=f"coding.commands.at_once allows {most}.")
        place = QueuedJob(job=lane.filter, priority=request.priority, seq=job.seq, limits=(limit,))
        if not request.unchecked and (wait := await self._slots.take(place)):
            await self._come_back_later(job, decide.OWN, *wait)
        mirror = Mirror(config, request.project, lane.client)
        try:
            edits = request.edits or await mirror.joined(lane, request.branches, request.joins)
        except (GitError, OSError) as error:
            return self.failed(
                job.state, request.reply_to, broken("repository", str(error)).failure
            )
        claim = CodingStarted(
            **job.claimant,
            **request.model_dump(include={"job", "project", "priority"}),
            agent=decide.OWN,
            reason=decide.purpose(request),
            runner=config.coding.runner,
            model=None,
            base=edits.base,
            branch=branch_for(lane, decide.about(request), job.claimant["attempt"]),
            deadline_seconds=0,
        )
        return EditsAttempt(replace(self._services, config=config), job, claim, edits.commit)

    async def _choose(
        self, job: Job[CodingRequested], config: Config, settings: EffectiveSettings
    ) -> tuple[Choice, bool]:
        """The next agent, and whether a person must first consent to the cloud."""
        request, left = job.request, Decimal(0)
        if selection.is_large(request):
            try:
                costs = await ask(self._services.log.nc, GetCosts(client=job.message.client))
                left = costs.remaining_usd
            except Unavailable:
                pass  # With no ledger to ask, nothing could be spent.
        failed = {
            failed_attempt.agent: failed_attempt.failure.code
            for failed_attempt in decide.failures(job.state)
        }
        enabled = enabled_agents(config, settings, request.project)
        agents = [agent for agent in enabled if failed.get(agent.name) != "not_ready"]
        consent: Consent | None = "given"
        if settings.cloud == "ask" and not selection.consents(
            request, enabled, settings.for_coding
        ):
            said = await allowance_of(self._services.log, job.lane.id)
            consent = said.cloud or settings.cloud_consent
        agents = only_local(agents) if consent == "refused" else agents
        choice = selection.choose(request, agents, settings.for_coding, left, failed)
        return choice, consent is None and choice.agent.uses_cloud(choice.model)

    async def _first_claim(
        self, job: Job[CodingRequested], choice: Choice, config: Config, settings: EffectiveSettings
    ) -> Attempt | Unclaimed:
        request, lane, agent = job.request, job.lane.id, choice.agent
        elsewhere, models = agent.config.bills_elsewhere, self._config.models
        if not (elsewhere or choice.model in models):
            fix = suggest(choice.model or "", models)
            raise agent_failed("not_ready", f'There is no model "{choice.model}". {fix}')
        if not (elsewhere or self._config.endpoint):
            raise broken("endpoint", "Agents can't reach the gateway. Set gateway_url.")
        model = None if elsewhere else choice.model
        limits = tuple(self._limits(agent, model, settings))
        place = QueuedJob(job=lane.filter, priority=request.priority, seq=job.seq, limits=limits)
        if wait := await self._slots.take(place):
            await self._come_back_later(job, agent.name, *wait)
        mirror = Mirror(config, request.project, lane.client)
        try:
            base = await mirror.start_of(lane, request.branches)
        except (GitError, OSError) as error:
            raise broken("repository", str(error)) from None
        reserved = agent.config.max_usd if elsewhere and agent.config.max_usd else None
        if reserved and (pause := await self._reserve(job, agent, settings)):
            await self._slots.release(lane.filter)
            return pause
        token = job_tokens.new_token(lane)
        claim = CodingStarted(
            **job.claimant,
            job=request.job,
            agent=agent.name,
            reason=choice.reason,
            cloud=agent.uses_cloud(choice.model),
            runner=self._config.coding.runner,
            project=request.project,
            priority=request.priority,
            model=model,
            base=base,
            branch=branch_for(lane, decide.about(request), job.claimant["attempt"]),
            deadline_seconds=agent.deadline,
            reserved_usd=reserved,
            token_digests=() if elsewhere else (job_tokens.digest(token),),
        )
        services = replace(self._services, config=config)
        return CodingAttempt(services, job, claim, agent, choice.model, token)

    def _adopted(
        self,
        job: Job[CodingRequested],
        old: CodingStarted,
        config: Config,
        settings: EffectiveSettings,
    ) -> Attempt:
        """The old token may be in use, or may have been lost before the agent began."""
        agent = configured_agent(self._config, settings, old.agent)
        token = job_tokens.new_token(job.lane.id)
        digests = (*old.token_digests, job_tokens.digest(token)) if old.model else ()
        news = {**job.claimant, "attempt": old.attempt, "token_digests": digests}
        claim = CodingAdopted(**dict(old) | news)
        services = replace(self._services, config=config)
        return CodingAttempt(services, job, claim, agent, old.model or agent.model, token)

    def _limits(
        self, agent: Agent, model: str | None, settings: EffectiveSettings
    ) -> Iterator[Limit]:
        most = settings.max_coding_jobs
        yield Limit(of="all", most=most, reason=f"max_coding_jobs allows {most} at a time.")
        most = agent.settings.max_instances
        reason = f"agents.{agent.name}.max_instances allows {most} at a time."
        yield Limit(of=f"agent {agent.name}", most=most, reason=reason)
        if model and (gpu := self._config.models[model].gpu) in self._config.gpus:
            most = self._config.gpus[gpu].max_coding_jobs
            reason = f"gpus.{gpu}.max_coding_jobs allows {most} at a time."
            yield Limit(of=f"gpu {gpu}", most=most, reason=reason)

    async def _reserve(
        self, job: Job[CodingRequested], agent: Agent, settings: EffectiveSettings
    ) -> Unclaimed | None:
        """The pause, if a person must allow it. Raises a Fault if nobody can."""
        request, lane = job.request, job.lane.id
        command = ReserveMoney(
            client=lane.client,
            task=lane.scope,
            job=lane.name,
            attempt=job.claimant["attempt"],
            agent=agent.name,
            project=request.project,
            priority=request.priority,
            usd=agent.config.max_usd,
        )
        try:
            verdict = await ask(self._services.log.nc, command)
        except Unavailable as error:
            await self._slots.release(lane.filter)
            await self._come_back_later(job, agent.name, f"A paid job needs the ledger. {error}")
        if verdict.failure:
            raise Fault(verdict.failure)
        spend = verdict.needs_leave
        return allowance.pause(request, job.seq, spend, settings) if spend else None

    async def _come_back_later(
        self, job: Job[CodingRequested], agent: str, reason: str, ahead: int = 0
    ) -> NoReturn:
        queued = CodingQueued(job=job.request.job, agent=agent, reason=reason)
        last = job.lane.last and job.lane.last.data
        if last != queued and not await job.lane.append(queued, cause=job.message):
            raise LaneChanged
        # A long line must not keep the worker busy.
        raise RetryLater(self._config.tuning.job_queue_poll * (1 + ahead / 10))
