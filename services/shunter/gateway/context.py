"""What the routes depend on: the gateway's link to the bus, and who is calling."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.types import Receive

from shunter.runtime.admission import Admission
from shunter.runtime.asking import Unavailable
from shunter.runtime.config import DEFAULT_CLIENT, Config
from shunter.runtime.errors import Refused
from shunter.runtime.log import Log
from shunter.runtime.parsing import TOO_LARGE, parse_body
from shunter_schemas import Json, Model
from shunter_schemas.limits import MAX_BODY_BYTES

from .feed import Feed

OWN_BODIES: set[type[Model]] = set()

_PATIENCE = 10
_NATS_DOWN = "NATS is not reachable. Try again shortly."


@dataclass(frozen=True)
class Link:
    log: Log
    feed: Feed
    admission: Admission
    config: Config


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


async def client_of(request: Request, token: Token) -> str:
    if not hmac.compare_digest(token.encode(), request.app.state.admin_token.encode()):
        raise unauthorised()
    return DEFAULT_CLIENT


Bus = Annotated[Link, Depends(link_of)]
Client = Annotated[str, Depends(client_of)]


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


def body_of(shape: type[Model]) -> Json:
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
