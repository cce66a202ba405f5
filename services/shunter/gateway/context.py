"""What the routes depend on: the gateway's link to the bus, and who is calling."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
from starlette.types import Receive

from shunter.runtime.admission import Admission
from shunter.runtime.asking import Unavailable
from shunter.runtime.config import Config
from shunter.runtime.errors import Refused
from shunter.runtime.log import Log
from shunter.runtime.parsing import TOO_LARGE, parse_body
from shunter.runtime.secrets import API_KEY
from shunter_schemas import ActionInput, Id, Json, KeyView, NewKey, NewSchedule, Submission
from shunter_schemas.limits import MAX_BODY_BYTES

from . import revocation
from .callers import Callers
from .feed import Feed
from .keys import Keys
from .rights import Identity
from .sessions import Sessions

OWN_BODIES: set[type[BaseModel]] = set()

Asked = TypeVar("Asked", Submission, ActionInput, NewSchedule, NewKey)

_PATIENCE = 10
_NATS_DOWN = "NATS is not reachable. Try again shortly."


@dataclass(frozen=True)
class Link:
    log: Log
    feed: Feed
    admission: Admission
    config: Config
    sessions: Sessions
    callers: Callers


async def link_of(request: Request) -> Link:
    link: Link | None = request.app.state.link
    if link is None or not link.log.nc.is_connected:
        raise Unavailable(_NATS_DOWN)
    return link


async def _token(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    """Anthropic's clients have a header of their own."""
    return bearer.credentials if bearer else request.headers.get("x-api-key", "")


Token = Annotated[str, Depends(_token)]


def unauthorised() -> HTTPException:
    mend = "Send a valid token as `Authorization: Bearer TOKEN`."
    return HTTPException(401, mend, headers={"WWW-Authenticate": "Bearer"})


ForClient = Annotated[
    Id | None, Header(description="The client that a service key, or the admin token, acts for.")
]


async def identify(request: Request, token: Token, x_shunter_client: ForClient = None) -> Identity:
    """Who is calling, once it is clear that they may use this route for that client."""
    key = None
    if not is_admin_token(request, token):
        if not API_KEY.fullmatch(token):
            raise unauthorised()
        look = partial(valid_key, await link_of(request), token)
        async with promptly():
            if (key := await look()) is None:
                raise unauthorised()
        revocation.watch(request, key.id, look)
    who = request.state.who = Identity(key, x_shunter_client)
    # FastAPI gives the route as its router has it, without the prefix that it is served under.
    prefix, route = request.scope["path"].split("/")[1], request.scope["route"]
    who.check_route(f"{request.method} /{prefix}{route.path_format}")
    who.check_reach(who.named)
    if who.named and not who.confined_to:
        async with promptly():
            await (await link_of(request)).admission.clients.get(who.named)
    return who


def is_admin_token(request: Request, token: str) -> bool:
    return hmac.compare_digest(token.encode(), request.app.state.admin_token.encode())


async def valid_key(bus: Link, token: str) -> KeyView | None:
    return await usable(bus, await Keys(bus.log.js).holder_of(token))


async def usable(bus: Link, key: KeyView | None) -> KeyView | None:
    """The key, unless it is revoked or its client is disabled."""
    if key is None or key.revoked_at:
        return None
    enabled = key.client is None or (await bus.admission.clients.get(key.client)).enabled
    return key if enabled else None


Who = Annotated[Identity, Depends(identify)]


async def client_of(who: Who) -> str:
    return who.client


Bus = Annotated[Link, Depends(link_of)]
Client = Annotated[str, Depends(client_of)]


def with_priority(request: Request, asked: Asked) -> Asked:
    """What was asked, at no higher a priority than the caller's key has."""
    return asked.model_copy(update={"priority": request.state.who.at_most(asked.priority)})


@asynccontextmanager
async def promptly() -> AsyncIterator[None]:
    """The log waits out an outage; an HTTP caller is told of it."""
    try:
        async with asyncio.timeout(_PATIENCE):
            yield
    except TimeoutError:
        raise Unavailable(_NATS_DOWN) from None


async def hang_up(receive: Receive) -> None:
    """Returns when the caller has gone."""
    while (await receive())["type"] != "http.disconnect":
        pass


def body_of(shape: type[BaseModel]) -> Json:
    """Describes a body that its route reads itself, to hold it to the limits."""
    OWN_BODIES.add(shape)
    schema = {"$ref": f"#/components/schemas/{shape.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def json_body(request: Request) -> Any:
    """The body, held to the limits, whatever its content type says."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= MAX_BODY_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                break
        else:
            return parse_body(bytes(body))
    raise Refused(413, TOO_LARGE)
