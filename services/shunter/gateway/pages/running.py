"""The page of running tasks, batches, coding jobs, workers, the budget and each GPU."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from shunter.bus.queries import request_timeout
from shunter.view import gpus as gpu_view
from shunter.view.batches import progress_of
from shunter_schemas import CostFilter, Json, OpenJob

from .. import cancelling
from ..batches import routes as batch_routes
from ..routes.gpus import list_gpus
from ..routes.resources import get_costs
from ..status.overview import Overview
from . import charts
from .page_context import PageContext, or_error_text, requires

router = APIRouter()

_MOST_JOBS, _ENDED_BATCHES = 50, 3


@router.get("/running")
async def running(ctx: Annotated[PageContext, requires("GET /v1/processes")]) -> Response:
    overview: Overview = ctx.request.app.state.overview
    async with request_timeout():
        processes = await overview.processes(ctx.client)
    gpus, costs = await asyncio.gather(
        or_error_text(list_gpus(ctx.everywhere, ctx.bus)),
        or_error_text(get_costs(ctx.who, ctx.bus, CostFilter())),
    )
    jobs = [(job, await _since(ctx, job)) for job in processes.jobs[:_MOST_JOBS]]
    batches = (await batch_routes.list_batches(ctx.who, ctx.bus, limit=_MOST_JOBS)).data
    ended = [batch for batch in batches if not batch.is_open][:_ENDED_BATCHES]
    return ctx.page(
        "running.html",
        processes=processes,
        jobs=jobs,
        gpus=gpus,
        costs=costs,
        batches=[*(batch for batch in batches if batch.is_open), *ended],
        charts=charts,
        gpu_view=gpu_view,
        progress_of=progress_of,
    )


@router.post("/running/cancel")
async def cancel(ctx: Annotated[PageContext, requires("POST /v1/calls/{id}/cancel")]) -> Json:
    """The form is sent to the pages of the client whose work it is."""
    form = await ctx.form()
    if caller := form.get("caller"):
        cancelled = await cancelling.cancel_caller(ctx.who, ctx.bus, caller)
    else:
        cancelled = await cancelling.cancel_call(ctx.who, ctx.bus, form.get("call", ""))
    return {"said": gpu_view.cancelled_in_words(cancelled)}


@router.post("/batches/{id}/cancel")
async def cancel_batch(
    ctx: Annotated[PageContext, requires("POST /v1/batches/{id}/cancel")], id: str
) -> Json:
    await batch_routes.cancel_batch(ctx.who, ctx.bus, id)
    return {"said": "The batch is being cancelled."}


@router.get("/batches/{id}/results")
async def download_results(
    ctx: Annotated[PageContext, requires("GET /v1/batches/{id}/results")], id: str
) -> Response:
    response = await batch_routes.get_batch_results(ctx.who, ctx.bus, id)
    response.headers["Content-Disposition"] = f'attachment; filename="{id}.jsonl"'
    return response


async def _since(ctx: PageContext, job: OpenJob) -> datetime | None:
    """The time at which a job began to run, or to wait."""
    with suppress(HTTPException):
        if work := (await ctx.trackers.of(ctx.client, job.task)).works.get(job.job):
            return work.phases[-1].began
    return None
