"""Runs one GPU's queue, in the replica that holds its lease."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import structlog

from shunter.base.cancellation import stopping
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter_schemas import GpuActivity, Wait

from ..faults import Fault, server_down
from . import gauges
from .history import History, Span
from .placement import Device
from .scheduler import schedule
from .servers import Servers
from .state import Action, Call, Gpu, Load, Preempt, ResidentModel, Start, Unload
from .tickets import Ticket
from .waits import explain

_LOOK_SECONDS_WHILE_DOWN = 0.5
_IDLE_POLL_SECONDS = 0.05

logger = structlog.get_logger()


class GpuQueue:
    def __init__(self, config: Config, device: Device, may_act: Callable[[], bool]) -> None:
        self.device = device
        self.gpu = Gpu(device.capacity, device.max_wait, tuning=config.tuning)
        self.servers = Servers(config, device, self.gpu)
        self.tickets: dict[LaneId, Ticket] = {}
        self.history = History()
        self.stopped = False
        self._may_act = may_act
        self._news = asyncio.Event()
        self._look_again = asyncio.Event()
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
            await self.servers.close()

    @contextmanager
    def queued(self, ticket: Ticket) -> Iterator[None]:
        """The call waits, and then has a slot, for as long as the block lasts and no longer."""
        if earlier := self.tickets.get(ticket.lane):
            earlier.make_void()
            self._remove(earlier)
        self.tickets[ticket.lane] = ticket
        if self.stopped:
            ticket.make_void()
        if (
            ticket.model not in self.servers.places
        ):  # Its server has only just been found to have it.
            self._look_again.set()
        self._news.set()
        try:
            yield
        finally:
            self._remove(ticket)

    def finished(self, ticket: Ticket, *, back: bool | None) -> None:
        """The call has its whole reply. `back` is whether its caller will call again, if known."""
        if ticket.call:
            self.gpu.finished(ticket.call, time.monotonic(), back=back)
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
                move = self._move(self.servers.unload(resident, resident), resident, None)
                if fault := await asyncio.shield(self._tasks.create_task(move)):
                    raise fault
                return
            await asyncio.sleep(_IDLE_POLL_SECONDS)
        raise server_down(url)

    def found_down(self, url: str) -> None:
        self.servers.down[url] = server_down(url)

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
        if not self._may_act():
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
        place = self.servers.places.get(ticket.model)
        if outage := self.servers.down.get(self.device.models[ticket.model].server):
            self._unplace(ticket)
            if ticket.priority == "foreground":
                ticket.refuse(outage)
            else:
                ticket.waits(Wait(cause="server_down", reason=outage.failure.message))
        elif isinstance(place, Fault):
            ticket.refuse(place)
        elif place and ticket.call is None:
            client, scope, _ = ticket.lane
            caller = None if scope.startswith("_") else f"{client}/{scope}"
            ticket.call = Call(
                place.resident, ticket.priority, client, ticket.since, caller, ticket.preemptible
            )
            self.gpu.arrived(ticket.call, now)

    def _carry_out(self, action: Action, tickets: dict[Call, Ticket], now: float) -> None:
        match action:
            case Start(call):
                gauges.WAIT.labels(self.device.name, call.priority).observe(now - call.since)
                ticket = tickets[call]
                span = Span(
                    "call", call.resident.name, now, ticket.lane, call.priority, ticket.booked_to
                )
                ticket.admit(self.servers.place_of[call.resident].context, self.history.begin(span))
            case Preempt(call):
                gauges.PREEMPTIONS.labels(self.device.name).inc()
                tickets[call].preempt()
            case Load(resident):
                self._tasks.create_task(self._move(self.servers.load(resident), resident, resident))
            case Unload(resident, for_tenant):
                unloading = self.servers.unload(resident, for_tenant)
                self._tasks.create_task(self._move(unloading, resident, for_tenant))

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
        if resident.phase == "loaded":
            await self.servers.look(url)  # Corrects the estimate.
            self._news.set()
        return failed

    def _refuse_calls_for(self, resident: ResidentModel, fault: Fault) -> None:
        for ticket in self.tickets.values():
            if ticket.call and ticket.call.resident is resident:
                self._unplace(ticket)
                ticket.refuse(fault)

    async def _watch(self, url: str) -> None:
        while not stopping():
            self._look_again.clear()
            await self.servers.look(url)
            self._news.set()
            down, usual = url in self.servers.down, self.gpu.tuning.model_server_poll
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS_WHILE_DOWN if down else usual):
                    await self._look_again.wait()
