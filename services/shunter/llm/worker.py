"""Wires the llm worker."""

from functools import partial
from typing import get_args

import structlog

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.consumers import consumers_of
from shunter.bus.queries import Unavailable
from shunter.engine.consumer import Consumer, Queue
from shunter.engine.decisions import Decisions
from shunter.engine.effects import Effects
from shunter.engine.handler import Handler
from shunter.engine.overflow import Overflow, is_within
from shunter.hosting.service import Service
from shunter.prompting.prompt_files import load_prompts
from shunter.stores.database import Database
from shunter.stores.rate_limits import RateLimits
from shunter.stores.settings_store import SettingsStore
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import (
    CancelGpuWork,
    Costs,
    FindProgram,
    ForgetCaches,
    GetCosts,
    HoldGpu,
    ListGpus,
    ListModels,
    LlmRequested,
    Priority,
    QueryOllama,
    ReserveMoney,
    WriteGpuDays,
)

from .calls.effect import CallModel, direct_queue
from .calls.gates import Gates
from .calls.services import Services
from .catalog.catalog import open_catalog
from .catalog.listing import Listing
from .decide import ENTRANCE, resume
from .gpu import commands, status
from .gpu.caches import gpu_caches
from .gpu.gpu_queue import GpuQueue
from .gpu.leader import GpuLeader
from .gpu.placement import QUEUE_PREFIX
from .inbound.direct_calls import DirectCalls
from .money.costs import get_costs
from .money.jobs import reserve_for_job
from .money.ledger import Ledger
from .money.table import MIGRATIONS
from .routing.router import Router

logger = structlog.get_logger()


def handlers(services: Services, concurrency: int) -> dict[str, Decisions | Effects[LlmRequested]]:
    """The queues that every replica serves, and the handler of each."""
    entrance = CallModel(services, ENTRANCE, in_place=2 * concurrency)
    decisions, log = entrance.decisions(resume), services.log
    direct = map(direct_queue, get_args(Priority))
    return {
        "llm": Decisions(log, lambda *_: decisions),
        ENTRANCE: Effects(log, entrance),
        **{queue: _handler(services, queue) for queue in direct},
    }


async def wire(service: Service) -> None:
    config, log = service.config, service.log
    if missing := config.missing_keys():
        raise SetupError("\n".join(missing))
    prompts = load_prompts(config.prompts_dir)
    catalog = await service.resources.enter_async_context(open_catalog(config))
    ledger = await wire_for_reading(service)
    if (paid := [name for name, model in catalog.models.items() if model.paid]) and ledger is None:
        raise SetupError(f'Model "{paid[0]}" is paid, so it needs a ledger. Set postgres_url.')
    if ledger and (paid or any(agent.bills_elsewhere for agent in config.coding.agents.values())):
        service.keep_running(ledger.sweep)
    gates = Gates(ledger, _rate_limits(service))
    settings, callers, router = (
        SettingsStore(log.js, config),
        TaskCallers(log),
        Router(log, catalog),
    )
    seconds = config.takeover_seconds
    services = Services(log, prompts, catalog, router, gates, settings, callers, seconds)
    service.answer(ReserveMoney, partial(reserve_for_job, ledger, settings, callers))
    listing = Listing(catalog, settings)
    service.answer(ListModels, listing.models)
    service.answer(QueryOllama, listing.ollama)

    def direct(queue: str, overflow: Overflow) -> Handler:
        return Effects(log, CallModel(services, queue, None, overflow))

    for queue, handler in handlers(services, config.concurrency).items():
        if queue in map(direct_queue, get_args(Priority)):
            await service.consume_with_overflow(queue, direct)
        else:
            slots = 3 * config.concurrency if queue == ENTRANCE else config.concurrency
            service.consume(Queue.of_events(queue), handler, slots)
    direct_calls = DirectCalls(services)
    service.keep_running(direct_calls.run)
    await _wire_gpus(service, services, direct_calls)


async def wire_for_reading(service: Service) -> Ledger | None:
    """Wire only what `shunter cost` needs. No model is loaded, and no call is taken."""
    config, ledger = service.config, None
    if config.postgres_url:
        ledger = Ledger(
            service.log, Database(config.postgres_url, MIGRATIONS), config.system_budget_usd
        )
        service.resources.push_async_callback(ledger.database.close)
    service.answer(GetCosts, partial(_costs, ledger, SettingsStore(service.log.js, config)))
    return ledger


async def _wire_gpus(service: Service, services: Services, direct_calls: DirectCalls) -> None:
    config, log, devices = services.catalog.config, service.log, services.catalog.devices
    service.answer(ListGpus, partial(status.list_gpus, log.nc, devices))
    service.answer(HoldGpu, partial(commands.hold_gpu, log.nc, devices))
    service.answer(CancelGpuWork, partial(commands.cancel_work, log.nc, devices))
    service.answer(FindProgram, partial(commands.find_program, log.nc, devices))
    service.answer(WriteGpuDays, partial(commands.write_days, log.nc, devices))
    service.answer(ForgetCaches, partial(gpu_caches.forward, log.nc, config, devices))
    queues = {device.queue(priority) for device in devices for priority in device.max_wait}
    for queue in queues:
        await Consumer(log, config, Queue.of_events(queue), _handler(services, queue)).declare()

    def handler_for(owner: GpuQueue, queue: str, overflow: Overflow) -> Handler:
        return service.limited(Effects(log, CallModel(services, queue, owner, overflow)))

    for device in devices:
        if device.not_here:
            logger.warning("gpu.not_here", gpu=device.name, reason=device.not_here)
        else:
            leader = GpuLeader(
                log, config, device, handler_for, direct_calls.take_routed, services.owned
            )
            service.keep_running(leader.run)
    # Calls that wait for a GPU that has left the config are routed anew.
    for name in (consumer.name for consumer in await consumers_of(log.js, subjects.LOG)):
        if name.startswith(QUEUE_PREFIX) and not any(is_within(name, queue) for queue in queues):
            service.consume(Queue.of_events(name), _handler(services, name))


def _handler(services: Services, queue: str) -> Effects[LlmRequested]:
    return Effects(services.log, CallModel(services, queue))


def _rate_limits(service: Service) -> RateLimits | None:
    config = service.config
    if not (limited := [name for name, m in config.models.items() if m.requests_per_minute]):
        return None
    if config.redis_url is None:
        raise SetupError(f"models.{limited[0]}.requests_per_minute needs Redis. Set redis_url.")
    limits = RateLimits(config.redis_url, config.tuning.rate_limit_window)
    service.resources.push_async_callback(limits.close)
    return limits


async def _costs(ledger: Ledger | None, settings: SettingsStore, query: GetCosts) -> Costs:
    if ledger is None:
        raise Unavailable("The llm worker has no ledger. Set postgres_url.")
    return await get_costs(ledger, (await settings.of(query.client)).monthly_budget_usd, query)
