"""The page of running tasks, coding jobs, workers, the budget and each GPU."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from shunter_schemas import CostFilter, OpenJob

from ..context import request_timeout
from ..routes.resources import get_costs, list_gpus
from ..status.overview import Overview
from . import charts
from .page_context import PageContext, or_error_text, requires

router = APIRouter()

_MOST_JOBS = 50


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
    return ctx.page(
        "running.html", processes=processes, jobs=jobs, gpus=gpus, costs=costs, charts=charts
    )


async def _since(ctx: PageContext, job: OpenJob) -> datetime | None:
    """The time at which a job began to run, or to wait."""
    with suppress(HTTPException):
        if work := (await ctx.trackers.of(ctx.client, job.task)).works.get(job.job):
            return work.phases[-1].began
    return None
