"""Each GPU's owner says how it stands, to whichever replica asks."""

import asyncio
import socket
import time
from collections import defaultdict

from nats import errors
from nats.aio.client import Client

from shunter.bus import subjects
from shunter.bus.connection import REQUEST_TIMEOUT
from shunter.bus.consumers import consumers_of
from shunter.bus.leases import replica_id
from shunter.engine.overflow import is_within
from shunter_schemas import Attribution, GpuCall, GpuModel, GpuSpan, GpuView, ListGpus, Page

from ..faults import Fault
from .gpu_queue import GpuQueue
from .instances import Instance
from .memory import GB
from .placement import Device
from .tickets import Ticket
from .waits import backlog_seconds

_ROUTING_SECONDS = 1


def subject(device: Device) -> str:
    return f"shunter.query.gpu.{device.key}"


def view(owner: GpuQueue, *, with_calls: bool) -> GpuView:
    now, servers = time.monotonic(), owner.servers
    tickets = list(owner.tickets.values()) if with_calls else []
    waiting = [ticket for ticket in tickets if ticket.wait]
    waiting.sort(key=lambda ticket: (ticket.wait and ticket.wait.position) or len(tickets))
    loads: dict[object, list[Instance]] = defaultdict(list)
    for resident, instance in servers.instances.of.items():
        replaced = resident.orphaned and resident.phase == "unloaded" and instance.model
        heir = servers.instances.usual_for(resident.name) if replaced else None
        loads[resident.server, (heir or instance).shape.weights_id].append(instance)
    shown = [_model(owner, same, now) for same in loads.values() if any(map(_is_of_interest, same))]
    unavailable = {name: _why_unavailable(owner, name, now) for name in owner.device.models}
    lasting = (fault for fault in unavailable.values() if fault and not fault.is_outage)
    problems = [*servers.down.values(), *lasting]
    return GpuView(
        name=owner.device.name,
        vram_gb=owner.device.vram_gb,
        owner=replica_id(),
        host=socket.gethostname() if owner.device.named_cards else None,
        other_gb=None if servers.others is None else round(servers.others / GB, 3),
        used_gb=round(owner.gpu.used / GB, 3),
        models=tuple(shown),
        leased_gb=round(sum(each.size for each in owner.gpu.present if each.lease) / GB, 3),
        running=tuple(_call(ticket, now) for ticket in tickets if ticket.admitted),
        queue=tuple(_call(ticket, now) for ticket in waiting),
        unavailable=tuple(
            name for name, fault in unavailable.items() if fault or _is_deleted(owner, name)
        ),
        problems=(*(fault.failure.message for fault in problems), *owner.caches.problems),
        recent=owner.history.recent(now) if with_calls else (),
    )


def _why_unavailable(owner: GpuQueue, name: str, now: float) -> Fault | None:
    servers, instance = owner.servers, owner.servers.instances.usual_for(name)
    if down := servers.down.get(owner.device.models[name].server):
        return down
    if instance is None:
        return servers.missing(name) if name in servers.never_found else None
    return servers.refusal(name, instance) or servers.outage(instance, now, patient=True)


def _is_deleted(owner: GpuQueue, name: str) -> bool:
    """Somebody meant that, so it is no problem."""
    return name in owner.servers.once_found and owner.servers.instances.usual_for(name) is None


def _is_of_interest(instance: Instance) -> bool:
    resident = instance.resident
    return resident.phase != "unloaded" or not (resident.foreign or resident.orphaned)


def _model(owner: GpuQueue, loads: list[Instance], now: float) -> GpuModel:
    """One item for all the ways in which the same weights have been loaded."""
    instance = max(
        filter(_is_of_interest, loads),
        key=lambda each: (each.resident.phase != "unloaded", each.resident.since),
    )
    resident, instances = instance.resident, owner.servers.instances
    held_until = max((hold.until for hold in owner.gpu.holds_on(resident, now)), default=now)
    names = tuple(name for name in owner.device.models if instances.usual_for(name) in loads)
    return GpuModel(
        name=resident.name,
        models=names,
        state=resident.phase,
        vram_gb=round(resident.size / GB, 3),
        measured=instance.measured is not None,
        context=instance.context,
        slots=resident.slots,
        running=len(owner.gpu.runs_on(resident)),
        held_seconds=0 if resident.fixed else round(held_until - now, 1),
        swap_seconds=None if resident.fixed else round(resident.swap_seconds, 2),
        loads=sum(each.resident.loads for each in loads),
        expected_wait_seconds=round(backlog_seconds(owner.gpu, resident, now), 1),
        call_seconds=round(resident.call_time.mean, 2),
        is_program=resident.program,
        pinned=resident.pinned,
        cards=resident.cards,
    )


def _call(ticket: Ticket, now: float) -> GpuCall:
    return GpuCall(
        **dict(ticket.booked_to),
        client=ticket.lane.client,
        task=ticket.lane.scope,
        call=ticket.lane.name,
        model=ticket.model,
        priority=ticket.priority,
        age_seconds=round(now - ticket.since, 1),
        wait=ticket.wait,
        lease_gb=round(ticket.lease.size / GB, 3) if ticket.lease else None,
        host=ticket.holder[0],
        pid=ticket.holder[1],
        batch=ticket.in_batch,
    )


async def ask_owner(nc: Client, device: Device, *, in_full: bool) -> GpuView:
    """A person can wait for a busy owner, while routing goes on without its answer."""
    body, seconds = (b"full", REQUEST_TIMEOUT) if in_full else (b"", _ROUTING_SECONDS)
    try:
        reply = await nc.request(subject(device), body, seconds)
    except errors.Error:
        problems = tuple(filter(None, [device.not_here]))
        return GpuView(name=device.name, vram_gb=device.vram_gb, problems=problems)
    return GpuView.model_validate_json(reply.data)


async def list_gpus(nc: Client, devices: list[Device], query: ListGpus) -> Page[GpuView]:
    """Every GPU's queue. To all but an admin, other clients' calls are counted, and not named."""

    def own(calls: tuple[GpuCall, ...]) -> tuple[GpuCall, ...]:
        return tuple(call for call in calls if query.all_clients or call.client == query.client)

    def shown(span: GpuSpan) -> GpuSpan:
        if query.all_clients or span.client == query.client:
            return span
        return span.model_copy(update=dict.fromkeys(["client", "task", *Attribution.model_fields]))

    async def one(device: Device) -> GpuView:
        found, backlog = await ask_owner(nc, device, in_full=True), 0
        for queue in consumers:
            if any(is_within(queue.name, device.queue(priority)) for priority in device.max_wait):
                backlog += (queue.num_pending or 0) + (
                    0 if found.owner else queue.num_ack_pending or 0
                )
        running, waiting = own(found.running), own(found.queue)
        backlog += len(found.queue) - len(waiting)
        calls = {"running": running, "queue": waiting, "recent": tuple(map(shown, found.recent))}
        return found.model_copy(update={**calls, "backlog": backlog})

    if query.brief:
        views = await asyncio.gather(*(ask_owner(nc, each, in_full=False) for each in devices))
        return Page[GpuView](items=tuple(views))
    consumers = await consumers_of(nc.jetstream(), subjects.LOG)
    return Page[GpuView](items=tuple(await asyncio.gather(*map(one, devices))))
