"""What each GPU has done in some days, and what its queue has gained."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter, Response

from shunter.view.gpus import figures_of
from shunter_schemas import DaySpan

from ..routes.gpus import report_gpus
from . import charts
from .page_context import PageContext, requires

router = APIRouter()


@router.get("/report")
async def report(ctx: Annotated[PageContext, requires("GET /v1/gpus/report")]) -> Response:
    reports = await report_gpus(ctx.everywhere, ctx.bus, ctx.filters(DaySpan))
    today = datetime.now(UTC).date()
    spans = {days: today - timedelta(days - 1) for days in (1, 7, 30, 365)}
    return ctx.page(
        "report.html", reports=reports.items, spans=spans, charts=charts, figures_of=figures_of
    )
