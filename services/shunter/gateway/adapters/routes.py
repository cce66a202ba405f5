"""The routes of the agent protocols. Each SDK is imported when it is first needed."""

import asyncio
import importlib

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.types import Message

from shunter_schemas import Json
from shunter_schemas.limits import MAX_BODY_BYTES

from .. import problems
from ..auth.identity import Who
from ..context import Bus, json_body, raw_body
from .agent import Agent

mcp, ag_ui, a2a, card = APIRouter(), APIRouter(), APIRouter(), APIRouter()


def add_agent_protocols(app: FastAPI) -> None:
    for prefix, router in (("/mcp", mcp), ("/ag-ui", ag_ui), ("/a2a", a2a), ("/.well-known", card)):
        app.include_router(router, prefix=prefix, tags=["Agents"], responses=problems.DOCUMENTED)


@mcp.post("")
async def serve_mcp(who: Who, bus: Bus, request: Request) -> Response:
    """The Model Context Protocol, over streamable HTTP and without sessions."""
    await _load("mcp_server")
    from .mcp_server import McpResponse

    return McpResponse(Agent.of(request, who, bus), (await _buffered(request)).receive)


@ag_ui.post("")
async def serve_ag_ui(who: Who, bus: Bus, request: Request) -> Response:
    """One run of AG-UI. An approval ends it with an interrupt."""
    await _load("ag_ui_run")
    from .ag_ui_run import run

    return await run(Agent.of(request, who, bus), await json_body(request))


@a2a.post("")
async def serve_a2a(who: Who, bus: Bus, request: Request) -> Response:
    """A2A's JSON-RPC binding, in the versions 1.0 and 0.3."""
    await _load("a2a_handler")
    from .a2a_handler import handle

    return await handle(Agent.of(request, who, bus), await _buffered(request))


@card.get("/agent-card.json")
async def describe_agent(bus: Bus, request: Request) -> Json:
    """A2A's card. It needs no token."""
    await _load("a2a_card")
    from .a2a_card import card_at

    return card_at(str(bus.config.public_url or request.base_url).rstrip("/") + "/a2a")


async def _load(module: str) -> None:
    """Import an adapter in a thread, as that would hold up every stream for up to a second."""
    await asyncio.to_thread(importlib.import_module, f".{module}", __package__)


async def _buffered(request: Request) -> Request:
    """A copy of the request for an SDK to read, whose body is known to be within the limit."""
    unread: list[Message] = [
        {"type": "http.request", "body": await raw_body(request, MAX_BODY_BYTES)}
    ]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()

    return Request(request.scope, receive)
