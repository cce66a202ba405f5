"""Runs one GPU's queue, in the replica that holds its lease."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from shunter.base.cancellation import stopping
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter_schemas import GpuActivity, Wait, WaitCause

from ..faults import Fault, server_down
from . import gauges
from .backends.base import Backend
from .backends.program import Program
from .caches.gpu_caches import GpuCaches
from .history import History, Span
from .instances import Instance
from .measurements import Measurements
from .order import TICK
from .placement import Device
from .programs import QueuedProgram
from .residents import Call, ResidentModel
from .scheduler import Plan, schedule
from .servers import Servers
from .state import Action, Gpu, Load, Preempt, Start, Unload
from .tally import Tally
from .tickets import Ticket
from .waits import explain

_LOOK_SECONDS_WHILE_DOWN = 0.5
_IDLE_POLL_SECONDS = 0.05

logger = structlog.get_logger()


class GpuQueue:
    def __init__(
        self,
        config: Config,
        device: Device,
        backends: Mapping[str, Backend],
        measurements: Measurements,
        may_act: Callable[[], bool],
    ) -> None:
        self.device = device
        self.gpu = Gpu(device.capacity, device.max_wait, tuning=config.tuning)
        self.servers = Servers(config, device, self.gpu, backends, measurements)
        self.caches = GpuCaches(config, device)
        self.tickets: dict[LaneId, Ticket] = {}
        self.history = History()
        self.tally = Tally(self.gpu)
        self.programs = {
            name: QueuedProgram(self, name, model, backend)
            for name, model in device.programs.items()
            if isinstance(backend := backends[str(model.server)], Program)
        }
        self.stopped = False
        self._dismissed: set[tuple[str | None, str]] = set()
        """The models that were unloaded on request, and are not preloaded until they are used."""
        self._may_act = may_act
        self._news = asyncio.Event()
        self._look_again: dict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        try:
            async with self._tasks:
                for url in self.servers.urls:
                    self._tasks.create_task(self._watch(url))
                self._tasks.create_task(self.caches.run())
                while not stopping():
                    self._news.clear()
                    pause = self._step(time.monotonic())
                    with suppress(TimeoutError):
                        async with asyncio.timeout(pause):
                            await self._news.wait()
                raise asyncio.CancelledError
        finally:
            self.stopped = True
            for ticket in self.tickets.values():
                ticket.make_void()

    @contextmanager
    def queued(self, ticket: Ticket) -> Iterator[None]:
        """The call waits, and then has a slot, for as long as the block lasts and no longer."""
        if earlier := self.tickets.get(ticket.lane):
            earlier.make_void()
            self._remove(earlier)
        self.tickets[ticket.lane] = ticket
        if self.stopped:
            ticket.make_void()
        self._news.set()
        try:
            yield
        finally:
            self._remove(ticket)

    @property
    def own_running(self) -> list[Ticket]:
        """The model calls that run in this replica."""
        return [t for t in self.tickets.values() if t.admitted and not (t.lease or t.inherited)]

    def finished(self, ticket: Ticket, back: bool | None, prompt_seconds: float | None) -> None:
        """The call has its whole reply. `back` is whether its caller will call again, if known."""
        if ticket.call:
            self.gpu.finished(
                ticket.call, time.monotonic(), back=back, prompt_seconds=prompt_seconds
            )
        self._remove(ticket)

    async def unload(self, model: str) -> None:
        """Returns once the model is not loaded. The calls that it has go first. Raises a Fault."""
        url = self.device.models[model].server
        assert url
        self._dismissed.add(self.device.models[model].served_as)
        await self.servers.look(url)
        while url not in self.servers.down and not self.stopped:
            if (resident := self._present_as(model)) is None:
                return
            calls = (*self.gpu.waiting, *self.gpu.running)
            busy = any(call.resident is resident for call in calls)
            moving = any(each.phase in ("loading", "unloading") for each in self.gpu.residents)
            if not (busy or moving) and self._may_act():
                self.gpu.apply(Unload(resident, resident), time.monotonic())
                # A caller who hangs up must not leave the model half unloaded.
                move = self._move(self.servers.unload(resident), resident, None)
                if fault := await asyncio.shield(self._tasks.create_task(move)):
                    raise fault
                if not resident.program:  # That may have turned out to be at work.
                    return
            await asyncio.sleep(_IDLE_POLL_SECONDS)
        raise server_down(url)

    async def requeue(self, lane: LaneId, model: str) -> None:
        """Take a call's slot back, and find out what has become of its server."""
        if ticket := self.tickets.get(lane):
            self._remove(ticket)
        self.found_down(url := str(self.device.models[model].server))
        await self.servers.look(url)

    def admit_at_once(self, ticket: Ticket, resident: ResidentModel) -> None:
        """Admit a lease that an earlier leader has granted, or a call that still runs there."""
        now = time.monotonic()
        if resident.phase != "loaded":
            self.gpu.found(resident, now, loaded=True)
        call = self._enter(ticket, resident, now)
        self.gpu.apply(Start(call), now)
        self._carry_out(Start(call), {call: ticket}, now)

    def in_background(self, job: Coroutine[Any, Any, None]) -> None:
        self._tasks.create_task(job)

    def look_again(self, url: str | None) -> None:
        self._look_again[url].set()

    def found_down(self, url: str) -> None:
        self.servers.down[url] = server_down(url)
        self.look_again(url)

    def _present_as(self, model: str) -> ResidentModel | None:
        instance = self.servers.instances.present_as(self.device.models[model].served_as)
        return instance.resident if instance else None

    def _remove(self, ticket: Ticket) -> None:
        self._unplace(ticket)
        if self.tickets.get(ticket.lane) is ticket:
            del self.tickets[ticket.lane]
        self._news.set()

    def _unplace(self, ticket: Ticket) -> None:
        if ticket.span:
            self.history.end(ticket.span, time.monotonic())
        if ticket.call:
            self.gpu.left(ticket.call, time.monotonic())
            ticket.call = None

    def _step(self, now: float) -> float | None:
        """Do what the scheduler says. Gives the seconds until it wants to be asked again."""
        if not (self._may_act() and self.servers.known):
            return _LOOK_SECONDS_WHILE_DOWN
        self._place_waiting(now)
        self._mark_preloads(now)
        for program in self.programs.values():
            program.step(now)
        tickets = {ticket.call: ticket for ticket in self.tickets.values() if ticket.call}
        plan = schedule(self.gpu, now)
        for action in plan.actions:
            self.gpu.apply(action, now)
            self._carry_out(action, tickets, now)
        for call, wait in explain(self.gpu, plan, now):
            tickets[call].waits(wait)
        self.tally.count_busy_time(now)
        self.tally.note_contested_holds(plan, now)
        if self._load_is_in_the_way(plan):
            self.servers.abandon_load()
        pause = min(plan.again_at - now, TICK if self._has_outages else math.inf)
        return pause if math.isfinite(pause) else None

    def _mark_preloads(self, now: float) -> None:
        servers = self.servers
        wanted = set()
        for name, model in self.device.models.items():
            instance = servers.instances.usual_for(name) if model.preload else None
            if instance is None or model.served_as in self._dismissed:
                continue
            is_available = model.server not in servers.down and not servers.refusal(name, instance)
            if is_available and self._is_loadable(instance, now):
                wanted.add(instance.resident)
        for resident in self.gpu.residents:
            resident.preload = resident in wanted

    @property
    def _has_outages(self) -> bool:
        return any(ticket.wait and not ticket.call for ticket in self.tickets.values())

    def _load_is_in_the_way(self, plan: Plan) -> bool:
        """Whether a model is being loaded for nobody, while another waits to be."""
        phases = {blocked.line.resident.phase for blocked in plan.blocked}
        return "unloaded" in phases and "loading" not in phases

    def _place_waiting(self, now: float) -> None:
        """Show the scheduler each call whose model can be run, with the load that suits it best."""
        instances = self.servers.instances
        alike: dict[object, list[Ticket]] = defaultdict(list)
        for ticket in self.tickets.values():
            if ticket.admitted or ticket.fault or ticket.void:
                continue
            if ticket.lease is None:
                alike[ticket.priority, ticket.model, ticket.load].append(ticket)
            elif outage := self.servers.too_large(ticket.lease.size):
                self._hold_back(ticket, outage)
            elif ticket.call is None:
                self._enter(ticket, ticket.lease, now)
        awaited: set[Instance] = set()
        # A foreground call doesn't wait for a larger load that only the background wants.
        for priority in ("foreground", "background"):
            groups = [tickets for tickets in alike.values() if tickets[0].priority == priority]
            needs = [instances.needed_by(tickets[0].model, tickets[0].load) for tickets in groups]
            awaited.update(each for each in needs if each and self._is_loadable(each, now))
            for tickets, needed in zip(groups, needs, strict=True):
                best = needed and instances.best_for(needed, tickets[0].load, awaited)
                for ticket in tickets:
                    self._place(ticket, best, now)

    def _is_loadable(self, instance: Instance, now: float) -> bool:
        return instance.recalled and not self.servers.outage(instance, now, patient=True)

    def _place(self, ticket: Ticket, instance: Instance | None, now: float) -> None:
        servers, url = self.servers, self.device.models[ticket.model].server
        longest = self.gpu.max_wait["background"]
        patient = ticket.priority == "background" and now < ticket.since + longest
        outage = servers.down.get(url)
        if instance and not outage:
            outage = servers.outage(instance, now, patient=patient)
        if outage:
            self._hold_back(ticket, outage)
        elif instance is None and servers.described_at[url] > ticket.arrived:
            self._refuse(ticket, servers.missing(ticket.model))
        elif instance is None or not instance.recalled:
            self._unplace(ticket)
            self.look_again(url)
        elif refusal := servers.refusal(ticket.model, instance):
            self._refuse(ticket, refusal)
        elif not (ticket.call and ticket.call.resident is instance.resident):
            self._unplace(ticket)
            self._enter(ticket, instance.resident, now)

    def _enter(self, ticket: Ticket, resident: ResidentModel, now: float) -> Call:
        client, scope, _ = ticket.lane
        caller = None if scope.startswith("_") else f"{client}/{scope}"
        ticket.call = Call(
            resident,
            ticket.priority,
            client,
            ticket.since,
            caller,
            ticket.preemptible,
            ticket.thread,
            ticket.tokens,
            ticket.booked_to.caller,
            ticket.in_batch is not None,
        )
        self.tally.came_back(ticket.call, self.gpu.arrived(ticket.call, now))
        return ticket.call

    def _hold_back(self, ticket: Ticket, outage: Fault) -> None:
        if self._is_refused(ticket, outage):
            self._refuse(ticket, outage)
        else:
            self._unplace(ticket)
            cause: WaitCause = "server_down" if outage.server_is_down else "memory"
            ticket.waits(Wait(cause=cause, reason=outage.failure.message))

    def _refuse(self, ticket: Ticket, fault: Fault) -> None:
        self._unplace(ticket)
        ticket.refuse(fault)

    def _is_refused(self, ticket: Ticket, outage: Fault) -> bool:
        """The others wait until the outage is over."""
        if ticket.lease:
            return False
        if outage.server_is_down and self.servers.restarts(self.device.models[ticket.model].server):
            return False
        return ticket.priority == "foreground" or ticket.has_stand_in

    def _carry_out(self, action: Action, tickets: dict[Call, Ticket], now: float) -> None:
        match action:
            case Start(call):
                gauges.WAIT.labels(self.device.name, call.priority).observe(now - call.since)
                ticket = tickets[call]
                span = Span(
                    "call", call.resident.name, now, ticket.lane, call.priority, ticket.booked_to
                )
                if not ticket.inherited:
                    self.tally.waited(call, now - call.since)
                if not (ticket.lease or call.resident.fixed):
                    self._keep_as_asked(ticket, call.resident)
                ticket.admit(self._num_ctx_for(ticket, call.resident), self.history.begin(span))
            case Preempt(call):
                gauges.PREEMPTIONS.labels(self.device.name).inc()
                self.tally.preempted(now - self.gpu.running[call].started)
                tickets[call].preempt()
            case Load(resident) | Unload(resident) if resident.lease:
                self.gpu.moved(resident, now)
                self._news.set()
            case Load(resident):
                self._tasks.create_task(self._move(self.servers.load(resident), resident, resident))
            case Unload(resident, for_model):
                unloading = self.servers.unload(resident)
                wanted = None if for_model is resident else for_model
                self._tasks.create_task(self._move(unloading, resident, wanted))

    def _keep_as_asked(self, ticket: Ticket, resident: ResidentModel) -> None:
        if model := self.device.models.get(ticket.model):
            self._dismissed.discard(model.served_as)
        if ticket.keep_seconds is not None or resident.program:
            resident.keep_seconds = ticket.keep_seconds

    def _num_ctx_for(self, ticket: Ticket, resident: ResidentModel) -> int | None:
        if ticket.lease or ticket.inherited:
            return None
        instances = self.servers.instances
        instance = instances.of[resident]
        if resident.fixed:
            return max(instance.context or 0, ticket.load.num_ctx or 0) or None
        shape = instances.shapes[self.device.models[ticket.model].served_as]
        return instance.num_ctx_for(shape, ticket.load.num_ctx)

    async def _move(
        self, move: Coroutine[Any, Any, None], resident: ResidentModel, wanted: ResidentModel | None
    ) -> Fault | None:
        url, failed = resident.server, None
        assert url
        activity: GpuActivity = "load" if resident is wanted else "unload"
        span = self.history.begin(Span(activity, resident.name, resident.since))
        try:
            await self.caches.save_idle()  # A load too may make its server evict a model.
            await move
            logger.info(
                "gpu.model", gpu=self.device.name, model=resident.name, state=resident.phase
            )
        except Fault as fault:
            logger.warning("gpu.stuck", gpu=self.device.name, error=fault.failure.message)
            if (failed := fault).server_is_down:
                self.found_down(url)
            elif wanted:
                self._refuse_calls_for(wanted, fault)
        self.history.end(span, ended := time.monotonic())
        is_load = activity == "load" and resident.phase == "loaded"
        self.tally.moved(ended - span.began, is_load=is_load)
        self._news.set()
        return failed

    def _refuse_calls_for(self, resident: ResidentModel, fault: Fault) -> None:
        for ticket in self.tickets.values():
            if ticket.call and ticket.call.resident is resident:
                self._refuse(ticket, fault)

    async def _watch(self, url: str) -> None:
        while not stopping():
            self._look_again[url].clear()
            await self.servers.look(url)
            self._news.set()
            down, usual = url in self.servers.down, self.gpu.tuning.model_server_poll
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS_WHILE_DOWN if down else usual):
                    await self._look_again[url].wait()
