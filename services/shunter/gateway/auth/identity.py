"""Finds out who is calling, from the request's token."""

import hmac
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param
from redis import RedisError

from shunter.base.digests import digest
from shunter.bus.queries import Unavailable, request_timeout
from shunter.config.secrets import API_KEY
from shunter.stores.access.keys import Keys
from shunter_schemas import ActionInput, Id, KeyView, NewKey, NewSchedule, Submission

from ..context import GatewayContext, context_of
from . import revocation
from .rights import ROUTES, Identity, Listener

Asked = TypeVar("Asked", Submission, ActionInput, NewSchedule, NewKey)

_FOR_OPENAPI = HTTPBearer(auto_error=False)


def token_in(headers: Mapping[str, str]) -> str:
    """Anthropic's clients have a header of their own."""
    scheme, token = get_authorization_scheme_param(headers.get("authorization"))
    return token if token and scheme.lower() == "bearer" else headers.get("x-api-key", "")


async def _token(request: Request, _: Annotated[object, Depends(_FOR_OPENAPI)]) -> str:
    return token_in(request.headers)


Token = Annotated[str, Depends(_token)]


def unauthorised() -> HTTPException:
    fix = "Send a valid token as `Authorization: Bearer TOKEN`."
    return HTTPException(401, fix, headers={"WWW-Authenticate": "Bearer"})


ForClient = Annotated[
    Id | None, Header(description="The client that a service key, or the admin token, acts for.")
]


async def identify(request: Request, token: Token, x_shunter_client: ForClient = None) -> Identity:
    """The caller, once it is clear that they may use this route for that client."""
    key, listener = None, listener_of(request)
    if not (listener or is_admin_token(request, token)):
        if not API_KEY.fullmatch(token):
            raise unauthorised()
        look = partial(valid_key, await context_of(request), token)
        async with request_timeout():
            if (key := await look()) is None:
                raise unauthorised()
        if request.method == "POST":  # Work that has begun outlasts a rotation.
            revocation.watch(
                request, key.id, partial(_key_by_id, await context_of(request), key.id)
            )
        else:
            revocation.watch(request, digest(token), look)
    named = x_shunter_client
    who = Identity.of_listener(listener, named) if listener else Identity(key, named)
    request.state.who = who
    # FastAPI gives the route as its router has it, without the prefix that it is served under.
    prefix, route = request.scope["path"].split("/")[1], request.scope["route"]
    who.check_route(name := f"{request.method} /{prefix}{route.path_format}")
    who.check_reach(who.named)
    if who.named and not who.confined_to:
        async with request_timeout():
            await (await context_of(request)).admission.clients.get(who.named)
    if key:
        await count_request(await context_of(request), who, name)
    return who


def listener_of(request: Request) -> Listener | None:
    return request.scope.get("listener")


async def count_request(bus: GatewayContext, who: Identity, route: str) -> None:
    """Refuses a request that would start work, if its key has made too many this minute."""
    key, starts_work = who.key, route.startswith("POST") and ROUTES.get(route) == ("submit",)
    if not (key and key.requests_per_minute and starts_work) or route.endswith("/cancel"):
        return
    with suppress(RedisError):
        if bus.rate_limits:
            if wait := await bus.rate_limits.take(f"key:{key.id}", key.requests_per_minute):
                limit = f"its limit of {key.requests_per_minute} requests a minute"
                retry = {"Retry-After": str(math.ceil(wait))}
                raise HTTPException(429, f'Key "{key.name}" is at {limit}.', retry)
            return
    raise Unavailable(f'Without Redis, the requests of key "{key.name}" can\'t be counted.')


def is_admin_token(request: Request, token: str) -> bool:
    return hmac.compare_digest(token.encode(), request.app.state.admin_token.encode())


async def valid_key(bus: GatewayContext, token: str) -> KeyView | None:
    return await usable_key(bus, await Keys(bus.log.js).holder_of(token))


async def _key_by_id(bus: GatewayContext, id: str) -> KeyView | None:
    return await usable_key(bus, await Keys(bus.log.js).find(id))


async def usable_key(bus: GatewayContext, key: KeyView | None) -> KeyView | None:
    """The key, unless it is revoked or has expired, or its client is disabled."""
    if key is None or not key.works:
        return None
    if key.client is None:
        return key
    client = await bus.admission.clients.find(key.client)
    return key if client and client.enabled else None


Who = Annotated[Identity, Depends(identify)]


async def client_of(who: Who) -> str:
    return who.client


Client = Annotated[str, Depends(client_of)]


def with_priority(request: Request, asked: Asked) -> Asked:
    """The request, at no higher a priority than the caller's key has."""
    return asked.model_copy(update={"priority": request.state.who.at_most(asked.priority)})
