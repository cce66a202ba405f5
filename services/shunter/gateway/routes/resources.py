"""Routes for GPUs, costs and processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import EventSourceResponse

from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.bus.queries import Unavailable, ask
from shunter_schemas import (
    CostFilter,
    Costs,
    GetCosts,
    GetUsage,
    GpuLeaseView,
    GpuView,
    HoldGpu,
    Id,
    ListGpus,
    NewGpuLease,
    Page,
    Processes,
)

from ..auth.identity import Client, Who
from ..auth.rights import Identity
from ..context import Bus, body_of, context_of, json_body, request_timeout
from ..status.overview import Overview

router = APIRouter()

_SSE = "text/event-stream"


@router.get("/gpus")
async def list_gpus(who: Who, bus: Bus) -> Page[GpuView]:
    """Each GPU's memory by model, its running calls, and why the others wait."""
    return await ask(bus.log.nc, ListGpus(**who.reach))


@router.put("/gpus/{gpu}/leases/{id}", openapi_extra=body_of(NewGpuLease))
async def hold_gpu(who: Who, bus: Bus, gpu: Id, id: Id, request: Request) -> GpuLeaseView:
    """Queue for some of a GPU's memory. Repeat it to hear the answer, and to keep the lease."""
    lease = parse_as(NewGpuLease, await json_body(request), '{"gb": 20}')
    lease = lease.model_copy(update={"priority": who.at_most(lease.priority)})
    asked = HoldGpu(client=who.client, gpu=gpu, id=id, lease=lease, caller=who.principal.name)
    if (verdict := await ask(bus.log.nc, asked)).lease is None:
        raise Invalid(str(verdict.problem))
    return verdict.lease


@router.delete("/gpus/{gpu}/leases/{id}", status_code=204)
async def release_gpu(client: Client, bus: Bus, gpu: Id, id: Id) -> None:
    """End a lease, or its wait."""
    if problem := (await ask(bus.log.nc, HoldGpu(client=client, gpu=gpu, id=id))).problem:
        raise Invalid(problem)


@router.get("/costs")
async def get_costs(who: Who, bus: Bus, which: Annotated[CostFilter, Query()]) -> Costs:
    """A month's budget and spending, by model, agent, project and task; and the models' use."""
    return await costs_and_usage(bus, which, who.client, who)


async def costs_and_usage(bus: Bus, which: CostFilter, client: str, users: Identity) -> Costs:
    """The money is one client's, and the usage that of all whom `users` may see."""
    costs = await ask(bus.log.nc, GetCosts(client=client, **dict(which)))
    with suppress(Unavailable):
        usage = await ask(bus.log.nc, GetUsage(**users.reach, month=costs.month))
        return costs.model_copy(update=dict(usage))
    return costs


@router.get("/processes", response_model=Processes, responses={200: {"content": {_SSE: {}}}})
async def list_processes(
    client: Client, request: Request, accept: Annotated[str, Header()] = ""
) -> Processes | Response:
    """Open tasks, coding jobs, agents' slots, and each worker's replicas and backlog.

    With `Accept: text/event-stream`: a `processes` event now, and another after each change.
    """

    tuning = (await context_of(request)).config.tuning

    async def look() -> Processes:
        await context_of(request)
        overview: Overview = request.app.state.overview
        async with request_timeout():
            return await overview.processes(client)

    async def frames(now: Processes) -> AsyncIterator[bytes]:
        shown = None
        with suppress(Unavailable):  # The stream ends, and whoever reconnects is told why.
            while True:
                if now != shown:
                    yield f"event: processes\ndata: {now.model_dump_json()}\n\n".encode()
                await asyncio.sleep(tuning.status_refresh)
                shown, now = now, await look()

    first = await look()
    if _SSE in accept:
        return EventSourceResponse(frames(first), ping=tuning.sse_ping, sep="\n")
    return first
