"""Runs one GPU's queue, in the replica that holds its lease."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from shunter.base.cancellation import stopping
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter_schemas import GpuActivity, Wait, WaitCause

from ..faults import Fault, server_down
from . import gauges
from .history import History, Span
from .measurements import Measurements
from .placement import Device, Place
from .scheduler import schedule
from .servers import Servers
from .state import Action, Call, Gpu, Load, Preempt, ResidentModel, Start, Unload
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
        measurements: Measurements,
        may_act: Callable[[], bool],
    ) -> None:
        self.device = device
        self.gpu = Gpu(device.capacity, device.max_wait, tuning=config.tuning)
        self.servers = Servers(config, device, self.gpu, measurements)
        self.tickets: dict[LaneId, Ticket] = {}
        self.history = History()
        self.stopped = False
        self._may_act = may_act
        self._news = asyncio.Event()
        self._look_again: dict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        try:
            async with self._tasks:
                for url in self.servers.urls:
                    self._tasks.create_task(self._watch(url))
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
        if not (ticket.lease or ticket.model in self.servers.places):  # It is new on its server.
            self._look_again[self.device.models[ticket.model].server].set()
        self._news.set()
        try:
            yield
        finally:
            self._remove(ticket)

    @property
    def has_calls(self) -> bool:
        return any(not ticket.lease for ticket in self.tickets.values())

    def is_idle_with(self, model: str) -> bool:
        """Whether the model is loaded, and nothing waits or runs."""
        if self.stopped or any(not (t.lease and t.admitted) for t in self.tickets.values()):
            return False
        resident = self.servers.loaded_as(model)
        return resident is not None and resident.phase == "loaded"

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
        await self.servers.look(url)
        while url not in self.servers.down and not self.stopped:
            if (resident := self.servers.loaded_as(model)) is None:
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
                return
            await asyncio.sleep(_IDLE_POLL_SECONDS)
        raise server_down(url)

    def admit_at_once(self, ticket: Ticket) -> None:
        """For a lease that an earlier leader has granted."""
        assert ticket.lease
        self.gpu.found(ticket.lease, now := time.monotonic(), loaded=True)
        self._place(ticket, now)
        if call := ticket.call:
            self.gpu.apply(Start(call), now)
            self._carry_out(Start(call), {call: ticket}, now)

    def found_down(self, url: str) -> None:
        self.servers.down[url] = server_down(url)
        self._look_again[url].set()

    def _remove(self, ticket: Ticket) -> None:
        self._unplace(ticket)
        if self.tickets.get(ticket.lane) is ticket:
            del self.tickets[ticket.lane]
        self._news.set()

    def _unplace(self, ticket: Ticket) -> None:
        if ticket.span:
            self.history.end(ticket.span, time.monotonic())
        if ticket.call:
            self.gpu.left(ticket.call)
            ticket.call = None

    def _step(self, now: float) -> float | None:
        """Do what the scheduler says. Gives the seconds until it wants to be asked again."""
        if not (self._may_act() and self.servers.known):
            return _LOOK_SECONDS_WHILE_DOWN
        for ticket in self.tickets.values():
            if not (ticket.admitted or ticket.fault or ticket.void):
                self._place(ticket, now)
        tickets = {ticket.call: ticket for ticket in self.tickets.values() if ticket.call}
        plan = schedule(self.gpu, now)
        for action in plan.actions:
            self.gpu.apply(action, now)
            self._carry_out(action, tickets, now)
        for call, wait in explain(self.gpu, plan, now):
            tickets[call].waits(wait)
        return plan.again_at - now if plan.blocked else None

    def _place(self, ticket: Ticket, now: float) -> None:
        """Show the call to the scheduler, if its model can be run."""
        place = None if ticket.lease else self.servers.places.get(ticket.model)
        resident = place.resident if isinstance(place, Place) else ticket.lease
        outage = (
            self.servers.too_large(ticket.lease.size)
            if ticket.lease
            else self.servers.outage(ticket.model, now)
        )
        if outage:
            self._unplace(ticket)
            if self._is_refused(ticket, outage):
                ticket.refuse(outage)
            else:
                cause: WaitCause = "server_down" if outage.server_is_down else "memory"
                ticket.waits(Wait(cause=cause, reason=outage.failure.message))
        elif isinstance(place, Fault):
            self._unplace(ticket)
            ticket.refuse(place)
        elif resident and ticket.call is None:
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
            )
            self.gpu.arrived(ticket.call, now)

    def _is_refused(self, ticket: Ticket, outage: Fault) -> bool:
        """The others wait until the outage is over."""
        if ticket.lease:
            return False
        if outage.server_is_down and self.servers.restarts(self.device.models[ticket.model].server):
            return False
        return ticket.priority == "foreground" or ticket.has_twin

    def _carry_out(self, action: Action, tickets: dict[Call, Ticket], now: float) -> None:
        match action:
            case Start(call):
                gauges.WAIT.labels(self.device.name, call.priority).observe(now - call.since)
                ticket = tickets[call]
                span = Span(
                    "call", call.resident.name, now, ticket.lane, call.priority, ticket.booked_to
                )
                place = self.servers.place_of.get(call.resident)
                ticket.admit(place.context if place else None, self.history.begin(span))
            case Preempt(call):
                gauges.PREEMPTIONS.labels(self.device.name).inc()
                tickets[call].preempt()
            case Load(resident) | Unload(resident) if resident.lease:
                self.gpu.moved(resident, now)
                self._news.set()
            case Load(resident):
                self._tasks.create_task(self._move(self.servers.load(resident), resident, resident))
            case Unload(resident, for_model):
                unloading = self.servers.unload(resident)
                self._tasks.create_task(self._move(unloading, resident, for_model))

    async def _move(
        self, move: Coroutine[Any, Any, None], resident: ResidentModel, wanted: ResidentModel | None
    ) -> Fault | None:
        url, failed = self.servers.place_of[resident].server, None
        assert url
        activity: GpuActivity = "load" if resident is wanted else "unload"
        span = self.history.begin(Span(activity, resident.name, resident.since))
        try:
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
        self.history.end(span, time.monotonic())
        self._news.set()
        return failed

    def _refuse_calls_for(self, resident: ResidentModel, fault: Fault) -> None:
        for ticket in self.tickets.values():
            if ticket.call and ticket.call.resident is resident:
                self._unplace(ticket)
                ticket.refuse(fault)

    async def _watch(self, url: str) -> None:
        while not stopping():
            self._look_again[url].clear()
            await self.servers.look(url)
            self._news.set()
            down, usual = url in self.servers.down, self.gpu.tuning.model_server_poll
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS_WHILE_DOWN if down else usual):
                    await self._look_again[url].wait()
