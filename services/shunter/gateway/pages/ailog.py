"""The AI log, and the costs."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from shunter_schemas import AiLogFilter, CostFilter

from ..routes.resources import get_costs
from ..routes.tasks import list_ai_log
from . import charts
from .page_context import PageContext, requires

router = APIRouter()

_A_PAGE = 50

Reader = Annotated[PageContext, requires("GET /v1/ai-log")]


@router.get("/log")
async def log(ctx: Reader) -> Response:
    which = ctx.filters(AiLogFilter, limit=_A_PAGE)
    items = await list_ai_log(ctx.who, ctx.bus, which)
    return ctx.page("log.html", log=items, which=which, models=sorted(ctx.bus.config.models))


@router.get("/log/{id}")
async def attempt(ctx: Reader, id: Annotated[int, Path(ge=0, lt=2**63)]) -> Response:
    for item in (await list_ai_log(ctx.who, ctx.bus, AiLogFilter(id=id))).items:
        return ctx.page("attempt.html", item=item)
    raise HTTPException(404, f"The AI log has no item {id}.")


@router.get("/costs")
async def costs(ctx: Annotated[PageContext, requires("GET /v1/costs")]) -> Response:
    found = await get_costs(ctx.who, ctx.bus, ctx.filters(CostFilter))
    latest = f"{datetime.now(UTC):%Y-%m}"
    later = _month(found.month, 1) if found.month < latest else None
    return ctx.page(
        "costs.html", costs=found, charts=charts, earlier=_month(found.month, -1), later=later
    )


def _month(month: str, step: int) -> str:
    year, number = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + step, 12)
    return f"{year:04}-{number + 1:02}"
