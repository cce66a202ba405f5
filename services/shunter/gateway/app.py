"""The gateway's HTTP application."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from weakref import WeakValueDictionary

from fastapi import FastAPI

from shunter_schemas import Json

from . import problems
from .auth.revocation import EndRevokedStreams
from .context import OWN_BODIES
from .cors import Cors
from .models import anthropic_routes, ollama_routes, openai_routes, response_routes
from .pages.app import create_pages
from .routes import (
    access,
    actions,
    approvals,
    conversations,
    dead_letters,
    events,
    memories,
    public,
    resources,
    schedules,
    settings,
    tasks,
)


def add_model_endpoints(app: FastAPI) -> None:
    for routes in (openai_routes, response_routes, anthropic_routes):
        app.include_router(routes.router, prefix="/v1")
    app.include_router(ollama_routes.router, prefix="/ollama")


def create_app(admin_token: str, cors_origins: Sequence[str] = ()) -> FastAPI:
    """The application. It serves /v1 once `state.link` is set."""
    # FastAPI's own docs pages load scripts from a CDN.
    app = FastAPI(title="Shunter", version=version("shunter"), docs_url=None, redoc_url=None)
    app.state.admin_token, app.state.link = admin_token, None
    app.state.validities = WeakValueDictionary()
    add_model_endpoints(app)  # First, as routes are tried in turn.
    app.include_router(public.router)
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
        dead_letters,
        access,
    ):
        app.include_router(routes.router, prefix="/v1", responses=problems.DOCUMENTED)
    app.mount("/ui", create_pages(app))
    problems.install(app)
    app.add_middleware(EndRevokedStreams)
    if cors_origins:
        app.add_middleware(Cors, origins=cors_origins)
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
