"""Every model with its size, state and speed. A load or an unload is a call like any other."""

import asyncio
from contextlib import suppress
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Response

from shunter.bus.queries import Unavailable, ask
from shunter.config.models import TIERS
from shunter.protocols import APIS
from shunter_schemas import GpuModel, ListSpeeds, ModelSpeed, ModelView, QueryOllama

from ..models.calls import Caller
from ..models.listing import usable_models
from ..models.relay import Relay
from ..routes.gpus import list_gpus
from .page_context import PageContext, or_error_text, requires

router = APIRouter()

_PATIENCE = 1


class Row(NamedTuple):
    model: ModelView
    tiers: list[str]
    queues: list[tuple[str, GpuModel]]
    """The model's place on each GPU."""
    loaded_by_ollama: bool
    speed: ModelSpeed | None

    @property
    def state(self) -> str | None:
        """Whether the model is loaded, or None if Shunter can't load or unload it."""
        if states := [each.state for _, each in self.queues if each.swap_seconds is not None]:
            return next((state for state in states if state != "unloaded"), "unloaded")
        if self.model.ollama and self.model.local:
            return "loaded" if self.loaded_by_ollama else "unloaded"
        return None


@router.get("/models")
async def models(ctx: Annotated[PageContext, requires("GET /v1/gpus")]) -> Response:
    nc, listed = ctx.bus.log.nc, await usable_models(ctx.who, ctx.bus)
    own = [model for model in listed if model.name not in TIERS]
    gpus, in_ollama, speeds = await asyncio.gather(
        list_gpus(ctx.who, ctx.bus),
        ask(nc, QueryOllama(client=ctx.client, route="ps")),
        or_error_text(ask(nc, ListSpeeds(client=ctx.client, models=tuple(m.name for m in own)))),
    )
    loaded = {entry["model"] for entry in in_ollama.body["models"]}
    speed_of = {} if isinstance(speeds, str) else {each.model: each for each in speeds.items}
    rows = [
        Row(
            model,
            [tier.name for tier in listed if tier.name in TIERS and tier.model == model.name],
            [(gpu.name, m) for gpu in gpus.items for m in gpu.models if model.name in m.models],
            model.served_name in loaded,
            speed_of.get(model.name),
        )
        for model in own
    ]
    return ctx.page("models.html", rows=rows)


@router.post("/models")
async def move(ctx: Annotated[PageContext, requires("POST /ollama/api/generate")]) -> Response:
    form, who = await ctx.form(), ctx.who
    caller = Caller(
        ctx.bus, ctx.client, who.at_most("foreground"), "api", None, None, {}, who.principal
    )
    body = {"model": form.get("model"), "stream": False}
    return Relay(
        caller, APIS["api/generate"], body | ({"keep_alive": 0} if "unload" in form else {})
    )


async def model_names(ctx: PageContext) -> list[str]:
    """The choices for a task. A model server that hangs doesn't hold the page up."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            return [model.name for model in await usable_models(ctx.who, ctx.bus)]
    return sorted(ctx.bus.config.models)
