"""Memory for work that is no model call. A lease ends when its holder stops renewing it."""

import asyncio
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

from shunter.base.cancellation import stopping
from shunter.bus.leases import ExpiringKeys
from shunter.bus.subjects import LaneId
from shunter_schemas import Attribution, GpuLeaseView, HoldGpu, LeaseVerdict

from .cards import variables_for
from .gpu_queue import GpuQueue
from .memory import GB, gb
from .residents import ResidentModel, Typical
from .tickets import Ticket

_NEWS_SECONDS = 0.2
_ENDED_SECONDS = 600
"""How long the id of a lease that was ended is refused, from the last time that it was put."""


class _Granted(HoldGpu):
    cards: tuple[int, ...] = ()


@dataclass
class _Held:
    asked: HoldGpu
    ticket: Ticket
    place: ExitStack
    ends: float = math.inf
    is_cancelled: bool = False


class MemoryLeases:
    """A granted one is also in NATS, where the next leader finds it before it loads anything."""

    def __init__(self, queue: GpuQueue, keys: ExpiringKeys, takeover_seconds: float) -> None:
        self._queue = queue
        self._keys = keys
        self._seconds = 2 * takeover_seconds
        self._held: dict[str, _Held] = {}

    async def adopt(self) -> None:
        for stored in await self._keys.values(self._key("*", "*")):
            granted = _Granted.model_validate_json(stored)
            ticket = self._enter(granted).ticket
            assert ticket.lease
            ticket.lease.cards = granted.cards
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
            if key in self._held:
                await self._bar(key)
            await self._release(key)
            return LeaseVerdict()
        is_renewal = key in self._held and not self._held[key].is_cancelled
        if not is_renewal and await self._keys.has(f"ended-{key}"):
            await self._bar(key)
            problem = f'Lease "{asked.id}" has been ended. Stop its work, or use a new id.'
            return LeaseVerdict(problem=problem, is_cancelled=True)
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
        cards: tuple[int, ...] = ()
        if ticket.admitted and ticket.lease:
            cards = ticket.lease.cards or device.named_cards
            stored = _Granted(**dict(asked), cards=ticket.lease.cards).model_dump_json()
            await self._keys.put(key, stored.encode(), math.ceil(2 * self._seconds))
        view = GpuLeaseView(
            **dict(lease),
            state=_state_of(ticket),
            wait=ticket.wait,
            expires_in_seconds=self._seconds,
            cards=cards,
            variables=variables_for(cards),
        )
        return LeaseVerdict(lease=view)

    async def cancel(self, ticket: Ticket) -> bool:
        """End a lease for good. A process that holds it keeps the memory while it stops."""
        key = next((key for key, held in self._held.items() if held.ticket is ticket), None)
        if key is None:
            return False
        held = self._held[key]
        held.is_cancelled = True
        await self._bar(key)
        if not (ticket.admitted and ticket.holder[1]):
            await self._release(key)
        return True

    async def _bar(self, key: str) -> None:
        """Its holder would otherwise get the lease back, by renewing it."""
        await self._keys.put(f"ended-{key}", b"ended", _ENDED_SECONDS)

    def _enter(self, asked: HoldGpu) -> _Held:
        assert asked.lease
        lease, now, residents = asked.lease, time.monotonic(), self._queue.gpu.residents
        memory = ResidentModel(lease.name, round(lease.gb * GB), lease=True, load_time=Typical(0))
        memory.placement = "one_card"
        lane = LaneId(asked.client, f"_lease-{asked.id}", "lease")
        booked_to = Attribution(caller=asked.caller)
        ticket = Ticket(
            lane, lease.name, lease.priority, now, lease.preemptible, booked_to, lease=memory
        )
        ticket.holder = lease.host, lease.pid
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
