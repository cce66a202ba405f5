"""The model call as an effect: route it, get it a slot and its money, and begin an attempt."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from shunter.base.cancellation import stop
from shunter.bus.log import Log
from shunter.config.settings import EffectiveSettings
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import INTERRUPTED, Attempt, Effect, Job, Unclaimed
from shunter.prompting.prompts import Prompts
from shunter.rules.allowance import pause
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import (
    AttemptFailed,
    Chat,
    CloudAction,
    Failure,
    Fork,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    LlmRouted,
    LlmStarted,
    Outcome,
    Priority,
    Route,
    Routing,
    Sampling,
)

from . import decide
from .attempt import ModelAttempt
from .caller_lease import CALLER_GONE, CallerLease
from .faults import Fault
from .gates import Gates, GpuSlot, take_slot
from .gpu.gpu_queue import GpuQueue
from .models import Model
from .money.budget import NeedsApproval
from .money.prices import FREE
from .router import Router
from .routing import RoutingOptions


def direct_queue(priority: Priority) -> str:
    """For calls to models that have no queue of their own."""
    return f"direct-{priority}"


@dataclass(frozen=True)
class Services:
    """The dependencies that the calls in all queues share."""

    log: Log
    prompts: Prompts
    models: Mapping[str, Model]
    router: Router
    gates: Gates
    settings: SettingsStore
    lease_seconds: float = 10


class CallModel(Effect[LlmRequested]):
    """Serves one queue, and hands over the calls that belong in another.

    At the entrance, up to `in_place` foreground calls that need no GPU are run at once. That saves
    them a hop, and leaves the entrance free slots for routing.
    """

    def __init__(
        self, services: Services, queue: str, owner: GpuQueue | None = None, in_place: int = 0
    ) -> None:
        self._services = services
        self._queue = queue
        self._owner = owner
        self._room_in_place = in_place

    async def begin(self, job: Job[LlmRequested]) -> Attempt | Unclaimed:
        settings = await self._services.settings.of(job.message.client, job.request.project)
        choices = await self._services.router.choices(job, settings)
        try:
            routing = await self._routing(job, choices)
        except Fault as fault:
            return self.failed(job.state, job.request.reply_to, fault.failure)
        if choices.must_ask(job.request.model, routing):
            wish = CloudAction(
                model=routing.model, reason=routing.reason, project=job.request.project
            )
            return pause(job.request, job.seq, wish, settings)
        if not self._belongs_here(job, requeued := self._requeue(job, routing)):
            return requeued
        try:
            return await self._attempt(job, routing, settings, choices)
        except NeedsApproval as need:
            return pause(job.request, job.seq, need.spend, settings)
        except Fault as fault:
            report = {
                "attempt": 0,
                "cost_usd": Decimal(0),
                **routing.model_dump(include={"model", "tier"}),
            }
            return self._after(job, choices, fault, report)

    def lost(self, request: LlmRequested, state: EffectState) -> AttemptFailed:
        return LlmRetrying(**_unreported(state), failure=INTERRUPTED)

    def in_fork(self, request: LlmRequested, fork: Fork) -> LlmRequested:
        """A fork's model serves the task's own calls, and not a coding agent's."""
        wanted = fork.model and not request.job
        return request.model_copy(update={"model": fork.model}) if wanted else request

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return LlmFailed(**_unreported(state), reply_to=reply_to, failure=failure)

    async def _routing(self, job: Job[LlmRequested], choices: RoutingOptions) -> Routing:
        """The choice that brought the call here, if it still stands; or else a new one."""
        routed = job.state.requeued
        if isinstance(routed, LlmRouted) and routed.model in self._services.models:
            cloud = routed.model in choices.in_cloud
            if not (cloud and (choices.cloud_barred or choices.settings.cloud == "never")):
                return Routing(
                    **routed.model_dump(include={"model", "tier", "reason"}), cloud=cloud
                )
        return await self._services.router.route(job, choices)

    def _requeue(self, job: Job[LlmRequested], routing: Routing) -> LlmRouted:
        device, priority = self._services.router.device_of(routing.model), job.request.priority
        return LlmRouted(
            **dict(routing),
            call=job.request.call,
            queue=device.queue(priority) if device else direct_queue(priority),
            request=job.seq,
            number=job.state.requeues + 1,
        )

    def _belongs_here(self, job: Job[LlmRequested], requeued: LlmRouted) -> bool:
        if requeued.queue == direct_queue("foreground") and self._room_in_place > 0:
            self._room_in_place -= 1
            job.held.callback(self._free_place)
            return True
        return requeued.queue == self._queue

    def _free_place(self) -> None:
        self._room_in_place += 1

    async def _attempt(
        self,
        job: Job[LlmRequested],
        routing: Routing,
        settings: EffectiveSettings,
        choices: RoutingOptions,
    ) -> Attempt | Outcome:
        services, request = self._services, job.request
        model = services.models[routing.model]
        lease = CallerLease(services.log, job, services.lease_seconds)
        job.held.push_async_callback(stop, *lease.watch())
        slot = await take_slot(job, self._owner, model.name) if self._owner else GpuSlot()
        if not await lease.holds():
            return self.failed(job.state, request.reply_to, CALLER_GONE)
        chat = await self._chat(job, model)
        wishes, config = chat.sampling or Sampling(), model.config
        cap = min(wishes.max_tokens or config.max_output_tokens, config.max_output_tokens)
        cap = 0 if chat.embedding else cap
        claim = LlmStarted(
            **job.claimant,
            **dict(routing),
            action=request.action,
            model_id=config.id,
            temperature=config.temperature if wishes.temperature is None else wishes.temperature,
            max_output_tokens=cap,
            free=model.price == FREE,
            reserved_usd=await services.gates.pass_through(job, model, chat, cap, settings),
            chat=chat,
        )
        return ModelAttempt(
            services.log, job, claim, model, slot, partial(self._after, job, choices)
        )

    async def _chat(self, job: Job[LlmRequested], model: Model) -> Chat:
        if decide.refused_tools(job.state, model.name):
            model.native_tools = False
        asked = job.request.chat
        native = bool(asked.tools) and await model.has_native_tools()
        return decide.chat_to_send(self._services.prompts, asked, job.state, native_tools=native)

    def _after(
        self, job: Job[LlmRequested], choices: RoutingOptions, fault: Fault, report: dict[str, Any]
    ) -> Outcome | AttemptFailed:
        """The event that follows a fault: another model, another try, or the end."""
        request, model = job.request, self._services.models[report["model"]]
        retrying = LlmRetrying(**report, failure=fault.failure)
        if self._services.router.has_another(request, job.state, retrying, choices):
            return retrying
        outwaits = fault.server_is_down and model.local and request.priority == "background"
        attempts = sys.maxsize if outwaits else model.config.attempts
        first = self._services.log.tuning.first_model_retry
        wait = decide.wait_before_retry(job.state, fault, model.name, attempts, first)
        if wait is not None:
            return retrying.model_copy(update={"wait": wait})
        failure = fault.failure
        if failure.kind not in ("refused", "needs_approval", "over_budget"):
            tries = (
                f" after {count} attempts"
                if (count := len(job.state.failed_attempts) + 1) > 1
                else ""
            )
            message = f'Model "{model.name}" gave no usable reply{tries}. {failure.message}'
            failure = failure.model_copy(update={"message": message})
        return LlmFailed(**report, reply_to=request.reply_to, failure=failure)


def _unreported(state: EffectState) -> dict[str, Any]:
    """The report of the open attempt, if there is one, made without its worker."""
    if not isinstance(claim := state.claim, LlmStarted):
        return {"attempt": 0, "cost_usd": Decimal(0)}
    return {
        **claim.model_dump(include={"attempt", "model", "tier"}),
        "cost_usd": Decimal(0) if claim.free else claim.reserved_usd,
        "cost_estimated": claim.reserved_usd is not None,
    }
