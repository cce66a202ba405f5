"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from shunter.base.errors import Invalid, Unauthenticated
from shunter.bus.queries import request_timeout
from shunter.bus.streams import SESSION_SECONDS
from shunter.config.root import DEFAULT_CLIENT

from ..auth.identity import is_admin_token, valid_key
from ..auth.sessions import SessionOwner
from ..context import Bus, GatewayContext
from ..routes.clients import list_clients
from .page_context import (
    PageContext,
    check_origin,
    cookie_name,
    form_of,
    home_of,
    pages_for,
    requires,
    signed_in,
    signed_out,
)

router = APIRouter()

_SPENT = "That link has been used, or is more than an hour old."


@router.get("/")
async def home(request: Request, bus: Bus) -> Response:
    async with request_timeout():
        if (session := await signed_in(request, bus)) is None:
            raise signed_out()
    who, holder = session
    return RedirectResponse(f"{home_of(holder.client)}/{next(iter(pages_for(who)), 'clients')}")


@router.get("/sign-in")
async def with_link(request: Request, bus: Bus, code: str = "") -> Response:
    response = RedirectResponse("/ui/", 303)
    async with request_timeout():
        if holder := await bus.sessions.redeem(code):
            await _begin(request, bus, holder, response)
        elif code and not await signed_in(request, bus):
            raise Unauthenticated(_SPENT)
    return response


@router.post("/sign-in")
async def with_token(request: Request, bus: Bus) -> Response:
    check_origin(request)
    token = (await form_of(request)).get("token", "").strip()
    response = JSONResponse({"reload": True})
    async with request_timeout():
        if is_admin_token(request, token):
            holder = SessionOwner.of(None, DEFAULT_CLIENT)
        elif key := await valid_key(bus, token):
            holder = SessionOwner.of(key, key.client or DEFAULT_CLIENT)
        else:
            raise Invalid.at_fields({"token": "this is neither a valid key nor the admin token."})
        await _begin(request, bus, holder, response)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, bus: Bus) -> Response:
    check_origin(request)
    async with request_timeout():
        await bus.sessions.end(request.cookies.get(cookie_name(request), ""))
    response = JSONResponse({"go": "/ui/", "signed_out": True})
    response.delete_cookie(cookie_name(request), path="/ui")
    return response


@router.get("/@{client}/clients")
async def clients(
    ctx: Annotated[PageContext, requires("GET /v1/clients")], page: str = ""
) -> Response:
    """Another client opens on the `page` that was shown."""
    page = page if page in ctx.pages else next(iter(ctx.pages), "clients")
    return ctx.page("clients.html", clients=(await list_clients(ctx.who, ctx.bus)).items, page=page)


async def _begin(
    request: Request, bus: GatewayContext, holder: SessionOwner, response: Response
) -> None:
    response.set_cookie(
        cookie_name(request),
        await bus.sessions.begin(holder),
        max_age=SESSION_SECONDS,
        path="/ui",
        secure=request.headers.get("x-forwarded-proto", request.url.scheme) == "https",
        httponly=True,
        samesite="lax",  # So that a link in a chat message opens its approval.
    )
