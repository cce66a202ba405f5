"""The AI log."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Response

from shunter.bus.queries import ask
from shunter_schemas import AiLogFilter, GetUsage

from ..routes.tasks import list_ai_log
from .page_context import PageContext, requires

router = APIRouter()

_A_PAGE = 50

Reader = Annotated[PageContext, requires("GET /v1/ai-log")]


@router.get("/log")
async def log(ctx: Reader, all_clients: bool = False) -> Response:
    which = ctx.filters(AiLogFilter, limit=_A_PAGE)
    who = ctx.everywhere if all_clients else ctx.who
    items, usage = await asyncio.gather(
        list_ai_log(who, ctx.bus, which), ask(ctx.bus.log.nc, GetUsage(**who.reach))
    )
    callers = {which.caller, *(each.caller for each in usage.by_caller or ())}
    models = {which.model, *(each.model for each in usage.usage_by_model or ())}
    return ctx.page(
        "log.html",
        log=items,
        which=which,
        callers=sorted(filter(None, callers)),
        models=sorted(filter(None, {*models, *ctx.bus.config.models})),
    )


@router.get("/log/{id}")
async def attempt(ctx: Reader, id: Annotated[int, Path(ge=0, lt=2**63)]) -> Response:
    for item in (await list_ai_log(ctx.who, ctx.bus, AiLogFilter(id=id))).items:
        return ctx.page("attempt.html", item=item)
    raise HTTPException(404, f"The AI log has no item {id}.")
