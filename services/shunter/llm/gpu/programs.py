"""Follows the jobs of the programs on one GPU, which go on after the requests that began them."""

import asyncio
import uuid
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from shunter.bus.subjects import LaneId
from shunter.config.programs import ProgramModel
from shunter_schemas import Attribution, ProgramAddress

from ..faults import Fault
from . import cards
from .backends.program import Program
from .instances import Instance
from .sockets import addresses_of
from .tickets import Ticket

if TYPE_CHECKING:
    from .gpu_queue import GpuQueue

_BUSY_POLL_SECONDS = 0.1
_START_WAIT_SECONDS = 2
_QUIET_PERCENT = 10


class QueuedProgram:
    def __init__(self, queue: "GpuQueue", name: str, model: ProgramModel, backend: Program) -> None:
        self._queue = queue
        self._name = name
        self._model = model
        self._backend = backend
        backend.forget_its_memory()
        self._follower: Ticket | None = None
        """The turn that lasts until the program is idle."""
        self._unasked_job: tuple[Ticket, ExitStack] | None = None
        """Stands for work that no turn covers, as after a crash or a request to its own port."""
        self._working_since: float | None = None
        self._card_quiet_since: float | None = None
        self._is_from_its_process = WeakKeyDictionary[Ticket, bool]()
        self._is_identifying = False
        self._start: asyncio.Task[None] | None = None

    async def follow(self, ticket: Ticket) -> None:
        """Returns once the program is idle, or a later turn has taken over from this one."""
        self._follower, queue = ticket, self._queue
        while self._follower is ticket and not queue.stopped and self._backend.is_running:
            try:
                is_busy = await self._backend.is_busy()
            except Fault as fault:
                if fault.failure.code != "stalled":  # A job may keep it from answering.
                    raise
                continue
            if not is_busy:
                queue.servers.note_idle(self._name)
                return
            await asyncio.sleep(_BUSY_POLL_SECONDS)

    async def address(self, *, start: bool) -> ProgramAddress:
        """With `start`, a program that needs no turn for it is started."""
        url, backend = self._model.root_url, self._backend
        if backend.is_running:
            return ProgramAddress(url=url, state="running")
        if not (start and self._model.program.starts_empty):
            return ProgramAddress(url=url, state="stopped")
        if self._start is None or (self._start.done() and self._start.cancelled()):
            self._start = backend.start(*self._queue.servers.where_to_start(self._name))
        await asyncio.wait([started := self._start], timeout=_START_WAIT_SECONDS)
        if not started.done() or started.cancelled():
            return ProgramAddress(url=url, state="starting")
        self._start = None
        if error := started.exception():
            problem = error.failure.message if isinstance(error, Fault) else str(error)
            return ProgramAddress(url=url, state="stopped", problem=problem)
        return ProgramAddress(url=url, state="starting")

    async def cancel_jobs(self) -> None:
        with suppress(Fault):
            await self._backend.cancel_jobs()
        self._queue.look_again(self._model.server)

    def step(self, now: float) -> None:
        """Tell the scheduler whether the program works, and which calls it waits for."""
        instance = self._queue.servers.instances.usual_for(self._name)
        if instance is None:
            return
        self._note_unasked_job(instance, now)
        runs = self._queue.gpu.runs_on(instance.resident).values()
        if not runs:
            self._working_since = self._card_quiet_since = None
            return
        self._working_since = self._working_since or min(run.started for run in runs)
        self._lend(instance, self._working_since, now)

    def _note_unasked_job(self, instance: Instance, now: float) -> None:
        queue, resident = self._queue, instance.resident
        runs = queue.gpu.runs_on(resident)
        if self._unasked_job:
            if not instance.is_busy or len(runs) > 1 or self._unasked_job[0].void:
                self._unasked_job[1].close()
                self._unasked_job = None
        elif instance.is_busy and resident.phase == "loaded" and not runs:
            program, place = self._model.program, ExitStack()
            lane = LaneId(program.client, f"_job-{uuid.uuid4().hex}", "job")
            booked_to = Attribution(caller=self._name)
            ticket = Ticket(lane, self._name, program.priority, now, False, booked_to)
            ticket.inherited = True
            place.enter_context(queue.queued(ticket))
            queue.admit_at_once(ticket, resident)
            self._unasked_job = ticket, place

    def _lend(self, instance: Instance, working_since: float, now: float) -> None:
        """A job that waits for a call which waits for the job's memory would never end."""
        gpu, program = self._queue.gpu, self._model.program
        waiting = [
            ticket
            for ticket in self._queue.tickets.values()
            if ticket.call in gpu.waiting and not (ticket.lease or ticket.model == self._name)
        ]
        if not waiting:
            self._card_quiet_since = None
            return
        unknown = [t for t in waiting if t.peer and t not in self._is_from_its_process]
        if unknown and not self._is_identifying:
            self._is_identifying = True
            self._queue.in_background(self._identify(unknown))
        percent = cards.busy_percent(self._queue.device.cards)
        if percent is not None and percent >= _QUIET_PERCENT:
            self._card_quiet_since = None
        else:
            self._card_quiet_since = self._card_quiet_since or now
        quiet_seconds = now - (self._card_quiet_since or now)
        for ticket in waiting:
            assert ticket.call
            is_its_caller = ticket.booked_to.caller in program.callers
            is_known = is_its_caller and ticket.lane.client == program.client
            is_known |= self._is_from_its_process.get(ticket, False)
            patience = gpu.max_wait[ticket.priority] if percent is None else gpu.tuning.quiet_card
            may_be_its = ticket.arrived >= working_since and not ticket.in_batch
            if is_known or (may_be_its and min(quiet_seconds, now - ticket.arrived) >= patience):
                gpu.lenders.setdefault(ticket.call, instance.resident)

    async def _identify(self, tickets: list[Ticket]) -> None:
        addresses = await asyncio.to_thread(addresses_of, self._model.root_url)
        for ticket in tickets:
            self._is_from_its_process[ticket] = ticket.peer in addresses
        self._is_identifying = False
        self._queue.look_again(self._model.server)
