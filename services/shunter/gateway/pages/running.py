"""What runs now: tasks, coding jobs, workers, the budget, and each GPU."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response

from shunter_schemas import CostFilter, OpenJob

from ..context import promptly
from ..overview import Overview
from ..resources import get_costs, list_gpus
from . import charts
from .visit import Visit, like, or_why_not

router = APIRouter()

_MOST_JOBS = 50


@router.get("/running")
async def running(visit: Annotated[Visit, like("GET /v1/processes")]) -> Response:
    overview: Overview = visit.request.app.state.overview
    async with promptly():
        processes = await overview.processes(visit.client)
    gpus, costs = await asyncio.gather(
        or_why_not(list_gpus(visit.client, visit.bus)),
        or_why_not(get_costs(visit.client, visit.bus, CostFilter())),
    )
    jobs = [(job, await _since(visit, job)) for job in processes.jobs[:_MOST_JOBS]]
    return visit.page(
        "running.html", processes=processes, jobs=jobs, gpus=gpus, costs=costs, charts=charts
    )


async def _since(visit: Visit, job: OpenJob) -> datetime | None:
    """When it began to run, or to wait."""
    with suppress(HTTPException):
        if work := (await visit.stories.of(visit.client, job.task)).works.get(job.job):
            return work.phases[-1].began
    return None
