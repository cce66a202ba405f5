"""Passes commands on to the replica that runs a GPU's queue, and carries them out there."""

import asyncio
from contextlib import suppress
from typing import TypeVar, cast

from nats import errors
from nats.aio.client import Client

from shunter.base.errors import suggest
from shunter.bus.queries import Unavailable
from shunter_schemas import (
    Ask,
    CancelGpuWork,
    CancelledWork,
    FindProgram,
    HoldGpu,
    LeaseVerdict,
    Model,
    ProgramAddress,
    WriteGpuDays,
)

from .gpu_queue import GpuQueue
from .memory_leases import MemoryLeases
from .placement import Device

Reply = TypeVar("Reply", bound=Model)

_ANSWER_SECONDS = 3


def subject(device: Device, kind: type[Ask[Reply]]) -> str:
    return f"shunter.command.gpu.{device.key}.{kind.subject.rpartition('.')[2]}"


async def _ask_leader(nc: Client, device: Device, asked: Ask[Reply]) -> Reply:
    body = asked.model_dump_json().encode()
    try:
        reply = await nc.request(subject(device, type(asked)), body, _ANSWER_SECONDS)
    except errors.Error:
        raise Unavailable(f'No llm replica runs the queue of GPU "{device.name}".') from None
    return cast(Reply, asked.reply.model_validate_json(reply.data))


async def _ask_leaders(nc: Client, devices: list[Device], asked: Ask[Reply]) -> list[Reply]:
    """The answers of those that have a leader."""

    async def ask(device: Device) -> Reply | None:
        with suppress(Unavailable):
            return await _ask_leader(nc, device, asked)
        return None

    return [reply for reply in await asyncio.gather(*map(ask, devices)) if reply is not None]


async def hold_gpu(nc: Client, devices: list[Device], asked: HoldGpu) -> LeaseVerdict:
    gpus = {device.name: device for device in devices if device.name == device.key}
    if asked.gpu not in gpus:
        return LeaseVerdict(problem=f'There is no GPU "{asked.gpu}". {suggest(asked.gpu, gpus)}')
    return await _ask_leader(nc, gpus[asked.gpu], asked)


async def find_program(nc: Client, devices: list[Device], asked: FindProgram) -> ProgramAddress:
    for device in devices:
        if asked.name in device.programs:
            return await _ask_leader(nc, device, asked)
    raise Unavailable(f'The llm worker has no program "{asked.name}". Give it the same config.')


async def cancel_work(nc: Client, devices: list[Device], asked: CancelGpuWork) -> CancelledWork:
    replies = await _ask_leaders(nc, devices, asked)
    return CancelledWork(
        leases=sum(reply.leases for reply in replies), jobs=sum(reply.jobs for reply in replies)
    )


async def write_days(nc: Client, devices: list[Device], asked: WriteGpuDays) -> Model:
    await _ask_leaders(nc, devices, asked)
    return Model()


async def cancel_here(queue: GpuQueue, leases: MemoryLeases, asked: CancelGpuWork) -> CancelledWork:
    """End the leases and the programs' jobs. A call is ended by its gateway or by its task."""
    meant = [
        ticket
        for ticket in queue.tickets.values()
        if asked.means(ticket.lane.client, ticket.lane.scope, ticket.booked_to.caller)
    ]
    programs = {ticket.model for ticket in meant if ticket.admitted and not ticket.lease}
    programs &= set(queue.programs)
    ended = sum([await leases.cancel(ticket) for ticket in meant if ticket.lease])
    for name in programs:
        queue.in_background(queue.programs[name].cancel_jobs())
    return CancelledWork(leases=ended, jobs=len(programs))
