"""Routes for costs and processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from sse_starlette import EventSourceResponse

from shunter.bus.queries import Unavailable, ask, request_timeout
from shunter_schemas import (
    CostFilter,
    Costs,
    GetCosts,
    GetUsage,
    Processes,
)

from ..auth.identity import Client, Who
from ..auth.rights import Identity
from ..context import Bus, context_of
from ..status.overview import Overview

router = APIRouter()

_SSE = "text/event-stream"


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
