"""The routes that need no token."""

import asyncio
from contextlib import suppress
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from nats import errors
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shunter.bus.specs import asyncapi
from shunter_schemas import Json

from ..status.all_metrics import AllMetrics
from ..status.gauges import gauges_of

_PATIENCE = 4

router = APIRouter()


@router.get("/", response_model=Json)
async def index(accept: Annotated[str, Header()] = "") -> Json | Response:
    """Shunter's name, and links to its API documents. A browser is sent to the pages."""
    if "text/html" in accept:
        return RedirectResponse("/ui/")
    links = {"openapi": "/openapi.json", "asyncapi": "/asyncapi.json"}
    return {"name": "shunter", "version": version("shunter"), **links}


@router.get("/healthz", response_class=PlainTextResponse)
async def health() -> str:
    """The process is alive."""
    return "ok\n"


@router.get("/readyz", response_class=PlainTextResponse)
async def readiness(request: Request) -> Response:
    """200 while the gateway can reach the log and work can advance. A 503 says why not."""
    link, obstacle = request.app.state.link, "NATS is not reachable."
    if link is not None and link.log.nc.is_connected and link.feed.ready:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                obstacle = await request.app.state.overview.obstacle()
    return PlainTextResponse(f"{obstacle or 'ok'}\n", 503 if obstacle else 200)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Give Prometheus this process's figures, and the backlog and replicas of every worker.

    Under `shunter up`, it gives the figures of all processes.
    """
    link, body = request.app.state.link, generate_latest()
    if link and request.app.state.is_supervised:
        with suppress(TimeoutError, errors.Error):
            async with asyncio.timeout(_PATIENCE):
                body = generate_latest(await AllMetrics.gather(link.log))
    gauges = await gauges_of(link and request.app.state.overview)
    return Response(body + generate_latest(gauges), media_type=CONTENT_TYPE_LATEST)


@router.get("/asyncapi.json")
def describe_bus() -> Json:
    """The bus, as an AsyncAPI document."""
    return asyncapi()
