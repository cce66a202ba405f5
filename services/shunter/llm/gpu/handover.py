"""Tells a queue's next leader of the calls that still run in the replica that led it before.

So the new one can start at once, and neither takes their slots nor unloads their models.
"""

import asyncio
import math
import time
import uuid
from contextlib import ExitStack

from pydantic import BaseModel, TypeAdapter

from shunter.bus.leases import ExpiringKeys
from shunter.bus.subjects import LaneId
from shunter_schemas import Attribution, Priority

from .gpu_queue import GpuQueue
from .residents import ResidentModel, Typical
from .tickets import Ticket

_POLL_SECONDS = 0.1


class _RunningCall(BaseModel):
    lane: tuple[str, str, str]
    model: str
    served_as: tuple[str | None, str]
    size: int
    priority: Priority
    booked_to: Attribution


_CALLS = TypeAdapter(list[_RunningCall])


class Handover:
    def __init__(self, queue: GpuQueue, keys: ExpiringKeys, takeover_seconds: float) -> None:
        self._queue = queue
        self._keys = keys
        self._seconds = math.ceil(takeover_seconds)
        self._prefix = f"running.{queue.device.key}"
        self._key = f"{self._prefix}.{uuid.uuid4().hex}"
        self._inherited: dict[tuple[str, str, str], ExitStack] = {}

    async def publish(self) -> list[Ticket]:
        """Say which calls run in this replica."""
        tickets = self._queue.own_running
        calls = [
            _RunningCall(
                lane=ticket.lane,
                model=ticket.model,
                served_as=self._queue.device.models[ticket.model].served_as,
                size=ticket.call.resident.size if ticket.call else 0,
                priority=ticket.priority,
                booked_to=ticket.booked_to,
            )
            for ticket in tickets
        ]
        await self._keys.put(self._key, _CALLS.dump_json(calls), self._seconds)
        return tickets

    async def see_out(self, published: list[Ticket]) -> None:
        """Keep that true, until the last of them has ended."""
        renewed = time.monotonic()
        while published:
            await asyncio.sleep(_POLL_SECONDS)
            if (
                self._queue.own_running != published
                or time.monotonic() > renewed + self._seconds / 4
            ):
                renewed, published = time.monotonic(), await self.publish()

    async def inherit(self) -> None:
        """Count the calls of earlier leaders. This must come before anything is scheduled."""
        if not (calls := await self._published()):
            return
        servers = self._queue.servers
        await asyncio.gather(*map(servers.look, servers.urls))
        counted = set()
        for call in calls:
            self._inherited[call.lane] = place = ExitStack()
            lane, now = LaneId(*call.lane), time.monotonic()
            ticket = Ticket(
                lane, call.model, call.priority, now, False, call.booked_to, inherited=True
            )
            if instance := servers.instances.present_as(call.served_as):
                resident = instance.resident
            else:  # The config has it no longer, but its memory is still taken.
                size = 0 if call.served_as in counted else call.size
                counted.add(call.served_as)
                resident = ResidentModel(call.model, size, lease=True, load_time=Typical(0))
                ticket.lease = resident
                self._queue.gpu.residents.append(resident)
                place.callback(self._queue.gpu.residents.remove, resident)
            place.enter_context(self._queue.queued(ticket))
            self._queue.admit_at_once(ticket, resident)

    async def follow(self) -> None:
        """Free each one's slot when it has ended, or its replica has."""
        while self._inherited:
            await asyncio.sleep(_POLL_SECONDS)
            for lane in set(self._inherited) - {call.lane for call in await self._published()}:
                self._inherited.pop(lane).close()

    async def _published(self) -> list[_RunningCall]:
        values = await self._keys.values(f"{self._prefix}.*")
        return [call for value in values for call in _CALLS.validate_json(value)]
