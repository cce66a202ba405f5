"""A month's spending, and the use of the models."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Response

from shunter.bus.queries import ask
from shunter_schemas import CostFilter, Costs, ListTasks

from ..routes.resources import costs_and_usage
from . import charts
from .page_context import PageContext, or_error_text, requires

router = APIRouter()


@router.get("/costs")
async def costs(
    ctx: Annotated[PageContext, requires("GET /v1/costs")], all_clients: bool = False
) -> Response:
    users = ctx.everywhere if all_clients else ctx.who
    found = await costs_and_usage(ctx.bus, ctx.filters(CostFilter), ctx.client, users)
    is_past = found.month < f"{datetime.now(UTC):%Y-%m}"
    return ctx.page(
        "costs.html",
        costs=found,
        everybody=all_clients,
        texts=await _texts_of_tasks(ctx, found),
        charts=charts,
        earlier=_month(found.month, -1),
        later=_month(found.month, 1) if is_past else None,
    )


async def _texts_of_tasks(ctx: PageContext, costs: Costs) -> dict[str, str]:
    """A task that has been deleted has none."""
    ids = tuple(each.name for each in costs.by_task if each.name)
    tasks = await or_error_text(ask(ctx.bus.log.nc, ListTasks(client=ctx.client, ids=ids)))
    return {id: id for id in ids} if isinstance(tasks, str) else {t.id: t.text for t in tasks.items}


def _month(month: str, step: int) -> str:
    year, number = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + step, 12)
    return f"{year:04}-{number + 1:02}"
