"""Prepares a routed call's next attempt: its slot, its exchange, its money and its claim."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from shunter.base.cancellation import stop
from shunter.engine.allowance import pause
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Attempt, Unclaimed
from shunter.engine.handler import RetryLater
from shunter.protocols import APIS
from shunter_schemas import (
    AttemptFailed,
    Attribution,
    Chat,
    Failure,
    LlmFailed,
    LlmRetrying,
    LlmStarted,
    Outcome,
    Route,
)

from .. import decide
from ..catalog.models import Model
from ..faults import CALLER_GONE, SERVER_DOWN, Fault, in_ollamas_cloud
from ..gpu.caches.model_cache import ServerLost
from ..gpu.gpu_queue import GpuQueue
from ..gpu.instances import LoadRequest
from ..inbound import exchanges
from ..inbound.embedding_batches import Batch, LeaderOfBatch, Member, PartOfBatch
from ..inbound.folder_change import FolderChange
from ..inbound.lease import cancel_when_lost
from ..inbound.link import CallerGone, CallerLink
from ..inbound.responder import Call, Responder
from ..money.budget import NeedsApproval
from ..money.prices import FREE
from .attempt import Exchange, ModelAttempt
from .context import load_request, may_be_cut
from .gates import GpuSlot, agent_of, take_slot
from .retries import RetryPolicy, final_failure, wait_before_retry
from .routed import RoutedCall, manages
from .saved_prompts import with_saved_prompt
from .services import Services
from .task_exchange import for_task

_JUST_CAME_SECONDS = 0.25


async def prepare_attempt(
    services: Services, call: RoutedCall, gpu: GpuQueue | None
) -> Attempt | Unclaimed:
    """`gpu` is the queue that the call takes its slot from. Raises RetryLater."""
    job = call.job
    if gpu is None and await _is_still_down(services, call):
        raise RetryLater(services.log.tuning.model_server_poll)
    try:
        return await _attempt(services, call, gpu)
    except CallerGone:
        return failed(job.state, call.request.reply_to, CALLER_GONE)
    except NeedsApproval as need:
        return pause(call.request, job.seq, need.spend, call.settings)
    except Fault as fault:
        routing = call.routing
        report = {
            "attempt": 0,
            "cost_usd": Decimal(0),
            "model": routing.model,
            "tier": routing.tier,
        }
        return _after_fault(services, call, fault, report)


def failed(state: EffectState, reply_to: Route, failure: Failure) -> LlmFailed:
    return LlmFailed(**report_without_worker(state), reply_to=reply_to, failure=failure)


def report_without_worker(state: EffectState) -> dict[str, Any]:
    """What can be reported of the open attempt, if there is one, from its claim alone."""
    claim = state.claim
    if not isinstance(claim, LlmStarted):
        return {"attempt": 0, "cost_usd": Decimal(0)}
    return {
        **claim.model_dump(include={"attempt", "model", "tier"}),
        "cost_usd": Decimal(0) if claim.free else claim.reserved_usd,
        "cost_estimated": claim.reserved_usd is not None,
    }


async def _attempt(services: Services, call: RoutedCall, gpu: GpuQueue | None) -> Attempt:
    job, model, request = call.job, call.model, call.request
    caller_name = call.caller.name if call.caller else None
    booked_to = Attribution(caller=caller_name, agent=agent_of(job), project=request.project)
    exchange = await _exchange(services, call, gpu, booked_to)
    only_loads = request.outside is not None and request.action in ("load", "unload")
    runs_the_model, reserved = not (only_loads or manages(request)), None
    if runs_the_model:
        if model.local and model.config.ollama_base:
            await _check_is_local(model, gpu)
        demand = exchange.demand if model.paid else None
        reserved = await services.gates.pass_through(job, model, demand, call.settings, call.caller)
    claim = LlmStarted(
        **job.claimant,
        **vars(call.routing),
        **vars(booked_to),
        action=request.action,
        model_id=model.config.id,
        temperature=exchange.sampling.temperature,
        max_output_tokens=exchange.sampling.max_tokens,
        free=model.price == FREE or not runs_the_model,
        reserved_usd=reserved,
        chat=Chat(messages=()) if decide.is_textless(request) else exchange.chat,
        ignored=tuple(exchange.ignored),
        outside=request.outside is not None,
        priority=request.priority if request.outside else None,
    )
    return ModelAttempt(request, claim, exchange, partial(_after_fault, services, call))


async def _check_is_local(model: Model, gpu: GpuQueue | None) -> None:
    """Refuse a model of Ollama's cloud.

    Its Ollama may have been silent when the call was routed.
    """
    try:
        is_passed_on = await model.is_passed_on()
    except Fault:
        if gpu and model.config.server:
            gpu.found_down(model.config.server)
        raise
    if is_passed_on:
        raise in_ollamas_cloud(model.name)


async def _exchange(
    services: Services, call: RoutedCall, gpu: GpuQueue | None, booked_to: Attribution
) -> Exchange:
    """Waits for the call's slot, if it needs one."""
    job, link = call.job, call.link
    if link is None:
        slot = await _slot(services, call, gpu, booked_to)
        return await for_task(services.log, services.prompts, job, call.model, slot)
    place = None
    if not link.direct:
        lease = cancel_when_lost(services.log, job, link, services.lease_seconds)
        job.held.push_async_callback(stop, asyncio.create_task(lease))
    elif gpu:
        place = services.embedding_batches.join(
            call.party, call.request, await link.body(), job.held
        )
    if isinstance(place, Member) and (reply := await place.reply):
        return PartOfBatch(await _inbound_call(services, call, link, GpuSlot()), reply)
    inbound = await _inbound_call(services, call, link, await _slot(services, call, gpu, booked_to))
    if manages(call.request) and call.model.config.models_dir:
        return FolderChange(inbound, services.catalog.device_named(call.model.config.gpu).room)
    exchange = await exchanges.exchange_for(inbound, services.prompts)
    if isinstance(place, Batch):
        return LeaderOfBatch(inbound, place, exchange, services.prompts)
    return exchange


async def _slot(
    services: Services, call: RoutedCall, gpu: GpuQueue | None, booked_to: Attribution
) -> GpuSlot:
    model, request = call.model, call.request
    load = LoadRequest() if manages(request) else await load_request(request, model)
    if gpu is None or (request.outside and request.action == "unload"):
        return GpuSlot(gpu, num_ctx=load.num_ctx)
    has_stand_in = services.router.has_stand_in(model.name)
    slot = await take_slot(call.job, gpu, model, load, booked_to, has_stand_in)
    with suppress(ServerLost):
        return await with_saved_prompt(call, slot)
    await gpu.requeue(call.job.lane.id, model.name)  # Its model may have to be loaded again.
    slot = await take_slot(call.job, gpu, model, load, booked_to, has_stand_in)
    with suppress(ServerLost):
        return await with_saved_prompt(call, slot)
    return slot


async def _inbound_call(
    services: Services, call: RoutedCall, link: CallerLink, slot: GpuSlot
) -> Call:
    request, outside = call.request, call.request.outside
    assert outside
    await link.begin(call.job.claimant["attempt"], has_waited=_has_waited(call))
    return Call(
        request=request,
        api=APIS[outside.api],
        body=await link.body(),
        id=outside.id,
        model=call.model,
        slot=slot,
        responder=Responder(link, slot, textless=outside.textless),
        patience=services.log.tuning.first_token_factor,
        may_be_cut=await may_be_cut(request, call.model),
        link=link,
    )


def _has_waited(call: RoutedCall) -> bool:
    """Whether its gateway may have died since the call came, unnoticed so far."""
    return (datetime.now(UTC) - call.job.message.time).total_seconds() > _JUST_CAME_SECONDS


def _after_fault(
    services: Services, call: RoutedCall, fault: Fault, report: dict[str, Any]
) -> Outcome | AttemptFailed:
    request, state, router = call.request, call.job.state, services.router
    retrying = LlmRetrying(**report, failure=fault.failure)
    if router.has_untried_stand_in(state, retrying):
        return retrying
    if router.has_another(request, state, retrying, call.choices):
        return retrying
    policy, was_sent = _policy(services, call), report["attempt"] > 0
    wait = wait_before_retry(request, state, fault, policy, was_sent=was_sent)
    if wait is not None:
        return retrying.model_copy(update={"wait": wait})
    is_servers_own = request.outside and was_sent and not fault.is_outage
    failure = fault.failure if is_servers_own else final_failure(state, fault, call.model.name)
    return LlmFailed(**report, reply_to=request.reply_to, failure=failure)


def _policy(services: Services, call: RoutedCall) -> RetryPolicy:
    model, first_wait = call.model, services.log.tuning.first_model_retry
    return RetryPolicy(model.name, model.config.attempts, first_wait, model.free, model.local)


async def _is_still_down(services: Services, call: RoutedCall) -> bool:
    """Each attempt is two events, so a wait that has no limit asks the server in place of that."""
    retries = decide.retries(call.job.state)
    if not retries or not _policy(services, call).outwaits_outages(call.request):
        return False
    was_down = retries[-1].model == call.model.name and retries[-1].failure.code == SERVER_DOWN
    return was_down and await call.model.is_unreachable()
