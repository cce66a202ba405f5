"""Routes for GPUs: their queues, their leases and their reports, and cancelling their work."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from shunter.base.errors import Invalid
from shunter.base.parsing import parse_as
from shunter.bus.queries import Unavailable, ask, request_timeout
from shunter.stores.gpu_days import GpuDays
from shunter_schemas import (
    CancelledWork,
    DaySpan,
    GpuLeaseView,
    GpuReport,
    GpuView,
    HoldGpu,
    Id,
    ListGpus,
    NewGpuLease,
    Page,
    WriteGpuDays,
)

from .. import cancelling
from ..auth.identity import Client, Who
from ..context import Bus, body_of, json_body

router = APIRouter()

_USUAL_DAYS = 7


@router.get("/gpus")
async def list_gpus(who: Who, bus: Bus) -> Page[GpuView]:
    """Each GPU's memory by model, its running calls, and why the others wait."""
    return await ask(bus.log.nc, ListGpus(**who.reach))


@router.get("/gpus/report")
async def report_gpus(who: Who, bus: Bus, span: Annotated[DaySpan, Query()]) -> Page[GpuReport]:
    """What each GPU has done in these days, who has waited, and what the queue has saved."""
    last = span.until or datetime.now(UTC).date()
    first = span.since or last - min(timedelta(_USUAL_DAYS - 1), last - date.min)
    if first > last:
        raise Invalid("since: it is after the last day.", {"since": "it is after the last day."})
    reach, days = who.reach, GpuDays(bus.log.js)
    with suppress(Unavailable):  # Then nothing is being counted.
        await ask(bus.log.nc, WriteGpuDays(client=reach["client"]))
    client = None if reach.get("all_clients") else who.client
    async with request_timeout():
        reports = [await days.report(gpu, first, last, client) for gpu in bus.config.gpus]
    return Page[GpuReport](items=tuple(reports))


@router.put("/gpus/{gpu}/leases/{id}", openapi_extra=body_of(NewGpuLease))
async def hold_gpu(who: Who, bus: Bus, gpu: Id, id: Id, request: Request) -> GpuLeaseView:
    """Queue for some of a GPU's memory. Repeat it to hear the answer, and to keep the lease.

    The status is 410 once the lease has been deleted or cancelled.
    """
    lease = parse_as(NewGpuLease, await json_body(request), '{"gb": 20}')
    lease = lease.model_copy(update={"priority": who.at_most(lease.priority)})
    asked = HoldGpu(client=who.client, gpu=gpu, id=id, lease=lease, caller=who.principal.name)
    verdict = await ask(bus.log.nc, asked)
    if verdict.is_cancelled:
        raise HTTPException(410, verdict.problem)
    if verdict.lease is None:
        raise Invalid(str(verdict.problem))
    return verdict.lease


@router.delete("/gpus/{gpu}/leases/{id}", status_code=204)
async def release_gpu(client: Client, bus: Bus, gpu: Id, id: Id) -> None:
    """End a lease, or its wait."""
    if problem := (await ask(bus.log.nc, HoldGpu(client=client, gpu=gpu, id=id))).problem:
        raise Invalid(problem)


@router.post("/calls/{id}/cancel")
async def cancel_call(who: Who, bus: Bus, id: str) -> CancelledWork:
    """End an outside call, a program's job or a lease. `id` is its `task` in `GET /v1/gpus`."""
    return await cancelling.cancel_call(who, bus, id)


@router.post("/callers/{name}/cancel")
async def cancel_caller(who: Who, bus: Bus, name: str) -> CancelledWork:
    """End the calls, tasks, batches, jobs and leases of a key, a listener or a program."""
    return await cancelling.cancel_caller(who, bus, name)
