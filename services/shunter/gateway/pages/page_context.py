"""The context of a page's request. A session may do what its key may do on /v1, and no more."""

from collections.abc import Awaitable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from pydantic import BaseModel

from shunter.base.errors import Forbidden, Invalid, NotFound, Refused, Unauthenticated
from shunter.base.parsing import parse_as
from shunter.bus.queries import Unavailable, request_timeout
from shunter.stores.access.keys import Keys
from shunter_schemas import Id

from ..auth import revocation
from ..auth.identity import count_request, usable_key
from ..auth.rights import ROUTES, Identity
from ..auth.sessions import SessionOwner
from ..context import Bus, GatewayContext, json_body
from .rendering import render
from .trackers import TrackerCache

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

_PAGES = (
    ("chat", "Chat", "GET /v1/conversations"),
    ("approvals", "Approvals", "GET /v1/approvals"),
    ("running", "Running", "GET /v1/processes"),
    ("report", "GPU report", "GET /v1/gpus/report"),
    ("models", "Models", "GET /v1/gpus"),
    ("tasks", "Tasks", "GET /v1/tasks"),
    ("log", "AI log", "GET /v1/ai-log"),
    ("costs", "Costs", "GET /v1/costs"),
    ("keys", "Keys", "GET /v1/keys"),
    ("settings", "Settings", "GET /v1/settings"),
)


@dataclass(frozen=True)
class PageContext:
    request: Request
    who: Identity
    bus: GatewayContext

    @property
    def client(self) -> str:
        return self.who.client

    @property
    def trackers(self) -> TrackerCache:
        trackers: TrackerCache = self.request.app.state.trackers
        return trackers

    @property
    def base(self) -> str:
        return home_of(self.client)

    @property
    def pages(self) -> dict[str, str]:
        return pages_for(self.who)

    @property
    def everywhere(self) -> Identity:
        """The caller, for a query about all the clients that it may see."""
        return replace(self.who, named=None) if self.who.has("clients") else self.who

    @property
    def here(self) -> str:
        return self.with_query()

    def with_query(self, **changes: object) -> str:
        """The address of this page, with these filters changed."""
        query = {k: v for k, v in {**self.request.query_params, **changes}.items() if v}
        return self.request.url.path + (f"?{urlencode(query)}" if query else "")

    def may(self, route: str) -> bool:
        return self.who.may(route)

    def filters(self, shape: type[M], **defaults: object) -> M:
        """A form sends its blank fields too, which filter nothing."""
        given = {name: text.strip() for name, text in self.request.query_params.items()}
        return parse_as(shape, defaults | {name: text for name, text in given.items() if text})

    async def form(self) -> dict[str, str]:
        return await form_of(self.request)

    def page(self, template: str, **values: Any) -> Response:
        return render(template, ctx=self, **values)


def pages_for(who: Identity) -> dict[str, str]:
    """The title of each page that the caller may open, by its path."""
    return {path: title for path, title, route in _PAGES if who.may(route)}


def home_of(client: str) -> str:
    return f"/ui/@{client}"


async def form_of(request: Request) -> dict[str, str]:
    fields = await json_body(request)
    if not (isinstance(fields, dict) and all(isinstance(text, str) for text in fields.values())):
        raise Invalid("A form is a JSON object of texts.")
    return fields


def filled_in(form: dict[str, str], *names: str) -> dict[str, str]:
    return {name: form[name] for name in names if form.get(name, "").strip()}


def key_of(form: dict[str, str]) -> str:
    """The page gives each draft a key, so that sending it again does nothing twice."""
    if not (key := form.get("key")):
        raise Invalid("The form has no key. Reload the page.")
    return key


async def or_error_text(answer: Awaitable[T]) -> T | str:
    """The answer or its error's text, so that one part of a page can't take the others down."""
    try:
        return await answer
    except Unavailable as outage:
        return str(outage)


def cookie_name(request: Request) -> str:
    """A browser shares cookies between ports, and each port may be another system."""
    return f"shunter-{request.url.port or ''}".rstrip("-")


def check_origin(request: Request) -> None:
    """Another site may link to a page, and do nothing else with it."""
    headers, reads = request.headers, request.method == "GET"
    if site := headers.get("sec-fetch-site"):
        own = site in ("same-origin", "none") or (
            reads and headers.get("sec-fetch-mode") == "navigate"
        )
    elif origin := headers.get("origin"):  # Over plain HTTP, a browser says no more than this.
        own = origin.partition("://")[2] == headers.get("host")
    else:
        own = reads
    if not own:
        fix = "If a proxy stands in front, have it pass the Host header on."
        raise Forbidden(f"This request does not come from Shunter's own page. {fix}")


async def signed_in(request: Request, bus: GatewayContext) -> tuple[Identity, SessionOwner] | None:
    return await _session(bus, request.cookies.get(cookie_name(request)))


async def _session(bus: GatewayContext, secret: str | None) -> tuple[Identity, SessionOwner] | None:
    if not (secret and (holder := await bus.sessions.holder_of(secret))):
        return None
    if holder.key is None:
        return Identity(None), holder
    key = await usable_key(bus, await Keys(bus.log.js).find(holder.key))
    return (Identity(key), holder) if key and key.rotated_at == holder.rotated_at else None


def signed_out() -> Refused:
    return Unauthenticated("You are not signed in.")


def requires(route: str) -> Any:
    """A dependency that gives the context of a request that has the rights of this route."""

    async def page_context(request: Request, bus: Bus, client: Id) -> PageContext:
        check_origin(request)
        async with request_timeout():
            if (session := await signed_in(request, bus)) is None:
                raise signed_out()
            who = Identity(session[0].key, client)
            who.check_reach(client)
            await bus.admission.clients.get(client, NotFound)
        secret = request.cookies[cookie_name(request)]
        revocation.watch(request, secret, partial(_session, bus, secret))
        request.state.who = who
        if request.method == "POST":
            await count_request(bus, who, route)
        request.state.ctx = found = PageContext(request, who, bus)
        who.require("This", *ROUTES[route])
        return found

    return Depends(page_context)
