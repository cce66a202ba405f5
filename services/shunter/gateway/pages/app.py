"""The pages as an application of their own, which takes a cookie where /v1 takes a token."""

import re
from http import HTTPStatus
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shunter.base.errors import Invalid
from shunter.base.text import sentence

from .. import problems
from . import (
    ailog,
    approvals,
    changes,
    chat,
    costs,
    history,
    keys,
    models,
    report,
    running,
    settings,
    sign_in,
)
from .rendering import render

PAGES = (chat, approvals, running, report, models, history, ailog, costs, keys, settings, changes)

_TITLES = {403: "Your key may not see this", 404: "Not found", 422: "This address has a mistake"}
_OWN = ("script", "style", "img", "connect", "worker")
_HEADERS = {
    "Content-Security-Policy": "; ".join(
        [
            "default-src 'none'",
            *(f"{kind}-src 'self'" for kind in _OWN),
            "form-action 'self'",
            "base-uri 'none'",
            "frame-ancestors 'none'",
        ]
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_pages(gateway: FastAPI) -> ASGIApp:
    app = FastAPI(openapi_url=None)
    app.state = gateway.state
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app.include_router(sign_in.router)
    for page in PAGES:
        app.include_router(page.router, prefix="/@{client}")
    problems.install(app, _respond)
    return _guarded(app)


def _guarded(app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # A file is checked each time, so that an upgrade reaches the browser.
                headers["Cache-Control"] = "no-cache" if "etag" in headers else "no-store"
            await send(message)

        await app(scope, receive, send_with_headers)

    return guarded


async def _respond(request: Request, error: Exception) -> Response:
    """A page for a person, and the same in JSON for the page's script."""
    status, detail, headers = problems.explain(error)
    fields = dict(error.fields) if isinstance(error, Invalid) else {}
    if status == HTTPStatus.UNPROCESSABLE_ENTITY:
        detail = _without_names(detail, fields)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": detail, "fields": fields}, status, headers)
    if status == HTTPStatus.UNAUTHORIZED:
        return render("sign_in.html", status, detail=detail)
    ctx, title = getattr(request.state, "ctx", None), _TITLES.get(status, HTTPStatus(status).phrase)
    return render("error.html", status, ctx=ctx, title=title, detail=detail)


def _without_names(detail: str, fields: dict[str, str]) -> str:
    """The API's errors begin with the name of a field, which no page shows."""
    if fields and all(fields):
        return " ".join(f"Check the {_in_words(name)}: {why}" for name, why in fields.items())
    return sentence(re.sub(r"^[a-z_.]+: ", "", detail))


def _in_words(field: str) -> str:
    return " ".join(
        word for word in re.split("[._]", field) if word != "usd" and not word.isdecimal()
    )
