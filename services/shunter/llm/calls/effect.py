"""The model call as an effect: route it, get it a slot and its money, and begin an attempt."""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic_core import from_json

from shunter.base.cancellation import stop
from shunter.bus.callers import CallerGone, CallerLink
from shunter.bus.log import Log
from shunter.bus.subjects import NOBODY
from shunter.config.settings import EffectiveSettings
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import INTERRUPTED, Attempt, Effect, Job, Unclaimed
from shunter.engine.handler import RetryLater
from shunter.engine.overflow import Overflow, Share
from shunter.prompting.prompts import Prompts
from shunter.prompting.tokens import TOO_LONG
from shunter.protocols import APIS
from shunter.protocols.reading import for_the_log, read
from shunter.rules.allowance import pause
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import (
    AttemptFailed,
    Attribution,
    Chat,
    Claim,
    CloudAction,
    Failure,
    Fork,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    LlmRouted,
    LlmStarted,
    Outcome,
    OutsideCall,
    Principal,
    Priority,
    Route,
    Routing,
    Wait,
)

from .. import decide
from ..catalog.catalog import Catalog
from ..catalog.models import Model
from ..decide import failed_with
from ..faults import CALLER_GONE, SERVER_DOWN, Fault, in_ollamas_cloud, not_allowed
from ..gpu.gpu_queue import GpuQueue
from ..gpu.instances import LoadRequest
from ..inbound import exchanges, managing
from ..inbound.lease import cancel_when_lost
from ..inbound.outlet import Call, Outlet
from ..money.budget import NeedsApproval
from ..money.prices import FREE
from ..providers.errors import is_about_the_limit
from ..routing.router import Router
from ..routing.rules import RoutingOptions
from .attempt import Exchange, ModelAttempt
from .context import load_request, may_be_cut
from .gates import Gates, GpuSlot, agent_of, come_back_later, take_slot
from .images import has_images, refuses_images
from .task_exchange import for_task


def direct_queue(priority: Priority) -> str:
    """For calls to models that have no queue of their own."""
    return f"direct-{priority}"


@dataclass(frozen=True)
class Services:
    """The dependencies that the calls in all queues share."""

    log: Log
    prompts: Prompts
    catalog: Catalog
    router: Router
    gates: Gates
    settings: SettingsStore
    callers: TaskCallers
    lease_seconds: float = 10
    owned: dict[str, GpuQueue] = field(default_factory=dict)
    """The GPUs' queues that this replica leads, by their devices' names."""


@dataclass(frozen=True)
class _Routed:
    """A call, and all that is known once it has its model."""

    job: Job[LlmRequested]
    model: Model
    routing: Routing
    settings: EffectiveSettings
    choices: RoutingOptions
    caller: Principal | None
    owner: GpuQueue | None = None
    """The GPU's queue that it takes its slot from."""


class CallModel(Effect[LlmRequested]):
    """Serves one queue, and hands over the calls that belong in another.

    At the entrance, foreground calls that need no GPU share `in_place` slots, and are run at once.
    That saves them a hop, and leaves the entrance free slots for routing. So is an outside call
    whose model is loaded on an idle GPU that this replica leads, as it can pass nobody.
    """

    def __init__(
        self,
        services: Services,
        queue: str,
        owner: GpuQueue | None = None,
        overflow: Overflow | None = None,
        in_place: int = 0,
    ) -> None:
        self._services = services
        self._queue = queue
        self._owner = owner
        self._overflow = overflow
        self._in_place = Share(in_place)

    async def begin(self, job: Job[LlmRequested]) -> Attempt | Unclaimed:
        try:
            call = await self._route(job)
        except Fault as fault:
            if fault.server_is_down and job.request.priority == "background":
                # Only its server knows the model, as when Shunter has started before it.
                wait = Wait(cause="server_down", reason=fault.failure.message)
                await come_back_later(job, job.request.model or "auto", wait)
            return self.failed(job.state, job.request.reply_to, fault.failure)
        except CallerGone:
            return self.failed(job.state, job.request.reply_to, CALLER_GONE)
        request, routing = call.job.request, call.routing
        if call.choices.must_ask(request.model, routing):
            wish = CloudAction(model=routing.model, reason=routing.reason, project=request.project)
            return pause(request, job.seq, wish, call.settings)
        call = replace(call, owner=self._owner or self._idle_gpu(call))
        if call.owner is self._owner and (queue := await self._elsewhere(call)):
            number, name = job.state.requeues + 1, request.call
            return LlmRouted(
                **dict(routing), call=name, queue=queue, request=job.seq, number=number
            )
        if not call.owner and await _is_still_down(call):
            raise RetryLater(self._services.log.tuning.model_server_poll)
        try:
            return await self._attempt(call)
        except CallerGone:
            return self.failed(job.state, request.reply_to, CALLER_GONE)
        except NeedsApproval as need:
            return pause(request, job.seq, need.spend, call.settings)
        except Fault as fault:
            report = {"attempt": 0, "cost_usd": Decimal(0)}
            return self._after(call, fault, report | routing.model_dump(include={"model", "tier"}))

    def must_finish(self, claim: Claim) -> bool:
        """An outside caller may have had half of the reply, so no other replica can give it."""
        return isinstance(claim, LlmStarted) and claim.outside

    def lost(self, request: LlmRequested, state: EffectState) -> AttemptFailed:
        return LlmRetrying(**_unreported(state), failure=INTERRUPTED)

    def in_fork(self, request: LlmRequested, fork: Fork) -> LlmRequested:
        """A fork's model serves the task's own calls, and not a coding agent's."""
        wanted = fork.model and not request.job
        return request.model_copy(update={"model": fork.model}) if wanted else request

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return LlmFailed(**_unreported(state), reply_to=reply_to, failure=failure)

    async def _route(self, job: Job[LlmRequested]) -> _Routed:
        """Raises a Fault if no model may serve the call."""
        services, catalog, request = self._services, self._services.catalog, job.request
        if request.reply_to.queue == NOBODY and not request.outside:
            raise CallerGone  # A stored outside call, from before they had this field.
        if request.outside and request.outside.textless:
            body = from_json(await self._link(job, request.outside).body())
            chat = for_the_log(read(APIS[request.outside.api].request, body).chat)
            job = replace(job, request=(request := request.model_copy(update={"chat": chat})))
        settings = await services.settings.of(job.message.client, request.project)
        caller = (request.outside and request.outside.caller) or await services.callers.of(
            job.lane.id
        )
        if _manages(request):
            model = await self._to_manage(job, caller)
            choices = RoutingOptions({}, {}, settings)
            return _Routed(job, model, Routing(model=model.name), settings, choices, caller)
        if request.model and (name := await catalog.resolve(request.model)) != request.model:
            job = replace(job, request=request.model_copy(update={"model": name}))
        if isinstance(routed := job.state.requeued, LlmRouted):
            with suppress(Fault):  # Another replica may have found it on a server.
                await catalog.resolve(routed.model)
        choices = await services.router.choices(job, settings, caller)
        routing = await self._routing(job, choices)
        model = catalog.models[routing.model]
        if caller and not model.open_to(caller):
            raise not_allowed(caller, model.name)
        if model.local and (await model.details()).get("remote_host"):
            raise in_ollamas_cloud(model.name)
        if request.outside:
            await exchanges.check(request, model)
        return _Routed(job, model, routing, settings, choices, caller)

    async def _to_manage(self, job: Job[LlmRequested], caller: Principal | None) -> Model:
        outside, services = job.request.outside, self._services
        assert outside
        body = from_json(await self._link(job, outside).body())
        model = await managing.model_for(services.catalog, outside.api, body, caller)
        job.held.callback(managing.notice_change, services.catalog, services.owned, model)
        return model

    async def _routing(self, job: Job[LlmRequested], choices: RoutingOptions) -> Routing:
        """The choice that brought the call here, if it still stands; or else a new one."""
        routed = job.state.requeued
        if isinstance(routed, LlmRouted) and routed.model in self._services.catalog.models:
            cloud = routed.model in choices.in_cloud
            if not (cloud and (choices.cloud_barred or choices.settings.cloud == "never")):
                return Routing(
                    **routed.model_dump(include={"model", "tier", "reason"}), cloud=cloud
                )
        return await self._services.router.route(job, choices)

    def _idle_gpu(self, call: _Routed) -> GpuQueue | None:
        job, model, request = call.job, call.model.name, call.job.request
        device = self._services.catalog.device_of(model)
        owner = device and self._services.owned.get(device.name)
        hurried = request.outside and request.priority == "foreground" and not _manages(request)
        if owner and hurried and owner.is_idle_with(model):
            return owner if self._in_place.take(f"{job.message.client}/{model}", job.held) else None
        return None

    async def _elsewhere(self, call: _Routed) -> str | None:
        """The queue that the call belongs in, unless it is to run in this one."""
        job, model, priority = call.job, call.model.name, call.job.request.priority
        device = None if _manages(job.request) else self._services.catalog.device_of(model)
        shared = device.queue(priority) if device else direct_queue(priority)
        party = f"{job.message.client}/{model}"
        if self._overflow and self._overflow.shared == shared:
            return await self._overflow.elsewhere(self._queue, party, job.held)
        at_once = shared == direct_queue("foreground") and self._in_place.take(party, job.held)
        return None if at_once or shared == self._queue else shared

    async def _attempt(self, call: _Routed) -> Attempt:
        job, model, request = call.job, call.model, call.job.request
        booked_to = Attribution(
            caller=call.caller and call.caller.name, agent=agent_of(job), project=request.project
        )
        exchange = await self._exchange(call, booked_to)
        reserved, runs = None, request.action not in ("load", "unload") or not request.outside
        if runs and not _manages(request):
            # Its Ollama may have been silent when the call was routed.
            if model.local and model.config.ollama_base and await model.is_passed_on():
                raise in_ollamas_cloud(model.name)
            demand = exchange.demand if model.paid else None
            gates = self._services.gates
            reserved = await gates.pass_through(job, model, demand, call.settings, call.caller)
        claim = LlmStarted(
            **job.claimant,
            **dict(call.routing),
            **dict(booked_to),
            action=request.action,
            model_id=model.config.id,
            temperature=exchange.sampling.temperature,
            max_output_tokens=exchange.sampling.max_tokens,
            free=model.price == FREE or not runs or _manages(request),
            reserved_usd=reserved,
            chat=Chat(messages=()) if decide.is_textless(request) else exchange.chat,
            ignored=tuple(exchange.ignored),
            outside=bool(request.outside),
        )
        return ModelAttempt(request, claim, exchange, partial(self._after, call))

    async def _exchange(self, routed: _Routed, booked_to: Attribution) -> Exchange:
        """Waits for the call's slot, if it needs one."""
        job, model, owner = routed.job, routed.model, routed.owner
        services, log, request = self._services, self._services.log, job.request
        load = LoadRequest() if _manages(request) else await load_request(request, model)
        link, slot, seconds = None, GpuSlot(owner, num_ctx=load.num_ctx), services.lease_seconds
        if outside := request.outside:
            link = self._link(job, outside)
            lease = asyncio.create_task(cancel_when_lost(log, job, link, seconds))
            job.held.push_async_callback(stop, lease)
        if owner and not (outside and request.action == "unload"):
            has_stand_in = services.router.has_stand_in(model.name)
            slot = await take_slot(job, owner, model, load, booked_to, has_stand_in)
        if not (outside and link):
            return await for_task(log, services.prompts, job, model, slot)
        api, body = APIS[outside.api], from_json(await link.body())
        outlet = Outlet(link, slot, textless=outside.textless)
        patience, cut = log.tuning.first_token_factor, await may_be_cut(request, model)
        call = Call(request, api, body, outside.id, model, slot, outlet, patience, cut, link)
        return await exchanges.exchange_for(call, services.prompts)

    def _link(self, job: Job[LlmRequested], outside: OutsideCall) -> CallerLink:
        nc, seconds = self._services.log.nc, self._services.lease_seconds
        return CallerLink(nc, outside.gateway, job.lane.id, job.claimant["attempt"], seconds)

    def _after(
        self, call: _Routed, fault: Fault, report: dict[str, Any]
    ) -> Outcome | AttemptFailed:
        """The event that follows a fault: another model, another try, or the end."""
        job, request, model = call.job, call.job.request, call.model
        retrying = LlmRetrying(**report, failure=fault.failure)
        if self._services.router.has_untried_stand_in(job.state, retrying):
            return retrying
        if self._services.router.has_another(request, job.state, retrying, call.choices):
            return retrying
        if request.outside and report["attempt"] and not fault.is_outage:
            # The server has had the request, so it is for the caller to ask again.
            return LlmFailed(**report, reply_to=request.reply_to, failure=fault.failure)
        earlier = (retry.failure for retry in decide.retries(job.state))
        blind = has_images(request.chat) and refuses_images(fault.failure)
        if blind and not any(map(refuses_images, earlier)):
            return retrying
        if (
            model.free
            and is_about_the_limit(fault.failure)
            and not failed_with(job.state, TOO_LONG)
        ):
            return retrying
        outwaits = fault.is_outage and _outwaits_outages(call)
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


def _outwaits_outages(call: _Routed) -> bool:
    return call.model.local and call.job.request.priority == "background"


async def _is_still_down(call: _Routed) -> bool:
    """Each attempt is two events, so a wait that has no limit asks the server in place of that."""
    last = next(reversed(decide.retries(call.job.state)), None)
    was_down = last and last.model == call.model.name and last.failure.code == SERVER_DOWN
    return bool(was_down) and _outwaits_outages(call) and await call.model.is_unreachable()


def _manages(request: LlmRequested) -> bool:
    return request.outside is not None and APIS[request.outside.api].manages


def _unreported(state: EffectState) -> dict[str, Any]:
    """The report of the open attempt, if there is one, made without its worker."""
    if not isinstance(claim := state.claim, LlmStarted):
        return {"attempt": 0, "cost_usd": Decimal(0)}
    return {
        **claim.model_dump(include={"attempt", "model", "tier"}),
        "cost_usd": Decimal(0) if claim.free else claim.reserved_usd,
        "cost_estimated": claim.reserved_usd is not None,
    }
