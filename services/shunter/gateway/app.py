"""The gateway's HTTP application."""

from collections.abc import Sequence
from importlib.metadata import version
from weakref import WeakValueDictionary

from fastapi import FastAPI

from . import problems
from .adapters.routes import add_agent_protocols
from .auth.revocation import EndRevokedStreams
from .batches import routes as batch_routes
from .cors import Cors
from .models import anthropic_routes, ollama_routes, openai_routes, response_routes
from .models.byte_budget import ByteBudget, ReleaseShares
from .openapi import add_openapi
from .pages.app import create_pages
from .routes import (
    actions,
    approvals,
    clients,
    conversations,
    dead_letters,
    events,
    gpus,
    keys,
    knowledge,
    memories,
    projects,
    public,
    resources,
    schedules,
    settings,
    tasks,
    webhooks,
)
from .triggers import routes as triggers


def add_model_endpoints(app: FastAPI) -> None:
    for routes in (openai_routes, response_routes, anthropic_routes):
        app.include_router(routes.router, prefix="/v1")
    app.include_router(ollama_routes.router, prefix="/ollama")
    app.include_router(batch_routes.router, prefix="/v1")
    app.add_middleware(ReleaseShares)


def create_app(admin_token: str, cors_origins: Sequence[str] = ()) -> FastAPI:
    """The application. It serves /v1 once `state.link` is set."""
    # FastAPI's own docs pages load scripts from a CDN.
    app = FastAPI(title="Shunter", version=version("shunter"), openapi_url=None)
    app.state.admin_token, app.state.link = admin_token, None
    app.state.is_supervised, app.state.batch_runner = False, None
    app.state.byte_budget = ByteBudget()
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
        knowledge,
        settings,
        gpus,
        resources,
        dead_letters,
        clients,
        projects,
        keys,
        webhooks,
        triggers,
    ):
        app.include_router(routes.router, prefix="/v1", responses=problems.DOCUMENTED)
    add_agent_protocols(app)
    add_openapi(app)
    app.mount("/ui", create_pages(app))
    problems.install(app)
    app.add_middleware(EndRevokedStreams)
    if cors_origins:
        app.add_middleware(Cors, origins=cors_origins)
    return app
