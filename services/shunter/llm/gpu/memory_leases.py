"""Memory for work that is no model call. A lease ends when its holder stops renewing it."""

import asyncio
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

from nats import errors
from nats.aio.client import Client

from shunter.base.cancellation import stopping
from shunter.base.errors import suggest
from shunter.bus.leases import ExpiringKeys
from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter_schemas import Attribution, GpuLeaseView, HoldGpu, LeaseVerdict

from .gpu_queue import GpuQueue
from .memory import GB, gb
from .placement import Device
from .residents import ResidentModel, Typical
from .tickets import Ticket

_ANSWER_SECONDS = 3
_NEWS_SECONDS = 0.2


def subject(device: Device) -> str:
    return f"shunter.command.gpu.{device.key}"


async def forward(nc: Client, devices: list[Device], asked: HoldGpu) -> LeaseVerdict:
    """Pass a request for memory on to the replica that runs the GPU's queue."""
    gpus = {device.name: device for device in devices if device.name == device.key}
    if (device := gpus.get(asked.gpu)) is None:
        return LeaseVerdict(problem=f'There is no GPU "{asked.gpu}". {suggest(asked.gpu, gpus)}')
    try:
        reply = await nc.request(subject(device), asked.model_dump_json().encode(), _ANSWER_SECONDS)
    except errors.Error:
        raise Unavailable(f'No llm replica runs the queue of GPU "{device.name}".') from None
    return LeaseVerdict.model_validate_json(reply.data)


@dataclass
class _Held:
    asked: HoldGpu
    ticket: Ticket
    place: ExitStack
    ends: float = math.inf


class MemoryLeases:
    """A granted one is also in NATS, where the next leader finds it before it loads anything."""

    def __init__(self, queue: GpuQueue, keys: ExpiringKeys, takeover_seconds: float) -> None:
        self._queue = queue
        self._keys = keys
        self._seconds = 2 * takeover_seconds
        self._held: dict[str, _Held] = {}

    async def adopt(self) -> None:
        for stored in await self._keys.values(self._key("*", "*")):
            ticket = self._enter(HoldGpu.model_validate_json(stored)).ticket
            assert ticket.lease
            self._queue.admit_at_once(ticket, ticket.lease)

    async def expire(self) -> None:
        while not stopping():
            await asyncio.sleep(self._seconds / 20)
            for key, held in list(self._held.items()):
                if held.ends < time.monotonic():
                    await self._release(key)

    async def answer(self, asked: HoldGpu) -> LeaseVerdict:
        key, device = self._key(asked.client, asked.id), self._queue.device
        if (lease := asked.lease) is None:
            await self._release(key)
            return LeaseVerdict()
        if lease.gb * GB > device.room:
            return LeaseVerdict(problem=f'GPU "{device.name}" has only {gb(device.room)} to give.')
        if (held := self._held.get(key)) is None:
            held = self._enter(asked)
            with suppress(TimeoutError):
                async with asyncio.timeout(_NEWS_SECONDS):
                    await held.ticket.news.wait()
        if held.asked.lease != lease:
            return LeaseVerdict(problem=f'Lease "{asked.id}" exists, and differs. Use a new id.')
        held.ends, ticket = time.monotonic() + self._seconds, held.ticket
        if ticket.admitted:
            await self._keys.put(
                key, asked.model_dump_json().encode(), math.ceil(2 * self._seconds)
            )
        view = GpuLeaseView(
            **dict(lease),
            state=_state_of(ticket),
            wait=ticket.wait,
            expires_in_seconds=self._seconds,
        )
        return LeaseVerdict(lease=view)

    def _enter(self, asked: HoldGpu) -> _Held:
        assert asked.lease
        lease, now, residents = asked.lease, time.monotonic(), self._queue.gpu.residents
        memory = ResidentModel(lease.name, round(lease.gb * GB), lease=True, load_time=Typical(0))
        lane = LaneId(asked.client, f"_lease-{asked.id}", "lease")
        booked_to = Attribution(caller=asked.caller)
        ticket = Ticket(
            lane, lease.name, lease.priority, now, lease.preemptible, booked_to, lease=memory
        )
        held = _Held(asked, ticket, ExitStack(), now + self._seconds)
        residents.append(memory)
        held.place.callback(residents.remove, memory)
        held.place.enter_context(self._queue.queued(ticket))
        self._held[self._key(asked.client, asked.id)] = held
        return held

    async def _release(self, key: str) -> None:
        if held := self._held.pop(key, None):
            held.place.close()
        await self._keys.remove(key)

    def _key(self, client: str, id: str) -> str:
        return f"memory.{self._queue.device.key}.{client}.{id}"


def _state_of(ticket: Ticket) -> Literal["waiting", "granted", "stopping"]:
    if ticket.preempted:
        return "stopping"
    return "granted" if ticket.admitted else "waiting"
