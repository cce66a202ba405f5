"""Routes for GPUs and costs."""

from typing import Annotated

from fastapi import APIRouter, Query

from shunter.runtime.asking import ask
from shunter_schemas import CostFilter, Costs, GetCosts, GpuView, ListGpus, Page

from .context import Bus, Client

router = APIRouter()


@router.get("/gpus")
async def list_gpus(client: Client, bus: Bus) -> Page[GpuView]:
    """Each GPU's memory by model, its running calls, and why the others wait."""
    return await ask(bus.log.nc, ListGpus(client=client))


@router.get("/costs")
async def get_costs(client: Client, bus: Bus, which: Annotated[CostFilter, Query()]) -> Costs:
    """A month's budget and spending, by model, agent, project and task."""
    return await ask(bus.log.nc, GetCosts(client=client, **dict(which)))
