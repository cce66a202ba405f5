"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

from shunter.runtime.config import DEFAULT_CLIENT
from shunter.runtime.errors import Refused
from shunter.runtime.streams import SESSION_SECONDS

from ..access import list_clients
from ..context import Bus, Link, is_admin_token, promptly, valid_key
from ..sessions import Holder
from .visit import Visit, check_origin, cookie_name, form_of, home_of, like, signed_in, signed_out

router = APIRouter()

_SPENT = "That link has been used, or is more than an hour old."


@router.get("/")
async def home(request: Request, bus: Bus) -> Response:
    async with promptly():
        if (session := await signed_in(request, bus)) is None:
            raise signed_out()
    who, holder = session
    return RedirectResponse(
        f"{home_of(holder.client)}/{'chat' if who.has('read') else 'approvals'}"
    )


@router.get("/sign-in")
async def with_link(request: Request, bus: Bus, code: str = "") -> Response:
    response = RedirectResponse("/ui/", 303)
    async with promptly():
        if holder := await bus.sessions.redeem(code):
            await _begin(request, bus, holder, response)
        elif code and not await signed_in(request, bus):
            raise Refused(401, _SPENT)
    return response


@router.post("/sign-in")
async def with_token(request: Request, bus: Bus) -> Response:
    check_origin(request)
    token = (await form_of(request)).get("token", "").strip()
    response = JSONResponse({"reload": True})
    async with promptly():
        if is_admin_token(request, token):
            holder = Holder(key=None, client=DEFAULT_CLIENT)
        elif key := await valid_key(bus, token):
            holder = Holder(key=key.id, client=key.client or DEFAULT_CLIENT)
        else:
            raise Refused.at_fields({"token": "this is neither a valid key nor the admin token."})
        await _begin(request, bus, holder, response)
    return response


@router.post("/sign-out")
async def sign_out(request: Request, bus: Bus) -> Response:
    check_origin(request)
    async with promptly():
        await bus.sessions.end(request.cookies.get(cookie_name(request), ""))
    response = JSONResponse({"go": "/ui/", "signed_out": True})
    response.delete_cookie(cookie_name(request), path="/ui")
    return response


@router.get("/@{client}/clients")
async def clients(visit: Annotated[Visit, like("GET /v1/clients")]) -> Response:
    return visit.page("clients.html", clients=(await list_clients(visit.who, visit.bus)).items)


async def _begin(request: Request, bus: Link, holder: Holder, response: Response) -> None:
    response.set_cookie(
        cookie_name(request),
        await bus.sessions.begin(holder),
        max_age=SESSION_SECONDS,
        path="/ui",
        secure=request.headers.get("x-forwarded-proto", request.url.scheme) == "https",
        httponly=True,
        samesite="lax",  # So that a link in a chat message opens its approval.
    )
