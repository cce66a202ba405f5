"""The gateway's HTTP application."""

from functools import cache
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from shunter.runtime.specs import asyncapi
from shunter_schemas import Json

from . import (
    actions,
    approvals,
    conversations,
    events,
    memories,
    problems,
    resources,
    schedules,
    settings,
    tasks,
)
from .context import OWN_BODIES
from .models import anthropic_routes, ollama_routes, openai_routes

open_routes = APIRouter()


@open_routes.get("/")
async def index() -> Json:
    """What this is, and where its interfaces are described."""
    links = {"openapi": "/openapi.json", "asyncapi": "/asyncapi.json"}
    return {"name": "shunter", "version": version("shunter"), **links}


@open_routes.get("/healthz", response_class=PlainTextResponse)
async def health() -> str:
    """The process is alive."""
    return "ok\n"


@open_routes.get("/readyz", response_class=PlainTextResponse)
async def readiness(request: Request) -> Response:
    """200 while the gateway can reach the log, and 503 otherwise."""
    link = request.app.state.link
    ready = link is not None and link.log.nc.is_connected and link.feed.ready
    return PlainTextResponse("ok\n" if ready else "not ready\n", 200 if ready else 503)


@open_routes.get("/metrics", response_class=PlainTextResponse)
async def metrics() -> Response:
    """The gateway process's memory, CPU and open files, for Prometheus."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@open_routes.get("/asyncapi.json")
def describe_bus() -> Json:
    """The bus, as an AsyncAPI document."""
    return asyncapi()


def create_app(admin_token: str) -> FastAPI:
    """The application. It serves /v1 once `state.link` is set."""
    # FastAPI's own docs pages load scripts from a CDN.
    app = FastAPI(title="Shunter", version=version("shunter"), docs_url=None, redoc_url=None)
    app.state.admin_token, app.state.link = admin_token, None
    app.include_router(open_routes)
    for routes in (
        tasks,
        events,
        conversations,
        actions,
        approvals,
        schedules,
        memories,
        settings,
        resources,
    ):
        app.include_router(routes.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.include_router(openai_routes.router, prefix="/v1")
    app.include_router(anthropic_routes.router, prefix="/v1")
    app.include_router(ollama_routes.router, prefix="/ollama")
    problems.install(app)
    generate = app.openapi

    @cache
    def openapi() -> Json:
        document = generate()
        for shape in OWN_BODIES:
            body = shape.model_json_schema(ref_template="#/components/schemas/{model}")
            document["components"]["schemas"] |= {**body.pop("$defs", {}), shape.__name__: body}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app
