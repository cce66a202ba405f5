"""Finds out who is calling, from the request's token."""

import hmac
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Header, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shunter.config.secrets import API_KEY
from shunter.stores.access.keys import Keys
from shunter_schemas import ActionInput, Id, KeyView, NewKey, NewSchedule, Submission

from ..context import GatewayContext, context_of, request_timeout
from . import revocation
from .rights import Identity

Asked = TypeVar("Asked", Submission, ActionInput, NewSchedule, NewKey)


async def _token(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    """Anthropic's clients have a header of their own."""
    return bearer.credentials if bearer else request.headers.get("x-api-key", "")


Token = Annotated[str, Depends(_token)]


def unauthorised() -> HTTPException:
    fix = "Send a valid token as `Authorization: Bearer TOKEN`."
    return HTTPException(401, fix, headers={"WWW-Authenticate": "Bearer"})


ForClient = Annotated[
    Id | None, Header(description="The client that a service key, or the admin token, acts for.")
]


async def identify(request: Request, token: Token, x_shunter_client: ForClient = None) -> Identity:
    """The caller, once it is clear that they may use this route for that client."""
    key = None
    if not is_admin_token(request, token):
        if not API_KEY.fullmatch(token):
            raise unauthorised()
        look = partial(valid_key, await context_of(request), token)
        async with request_timeout():
            if (key := await look()) is None:
                raise unauthorised()
        revocation.watch(request, key.id, look)
    who = request.state.who = Identity(key, x_shunter_client)
    # FastAPI gives the route as its router has it, without the prefix that it is served under.
    prefix, route = request.scope["path"].split("/")[1], request.scope["route"]
    who.check_route(f"{request.method} /{prefix}{route.path_format}")
    who.check_reach(who.named)
    if who.named and not who.confined_to:
        async with request_timeout():
            await (await context_of(request)).admission.clients.get(who.named)
    return who


def is_admin_token(request: Request, token: str) -> bool:
    return hmac.compare_digest(token.encode(), request.app.state.admin_token.encode())


async def valid_key(bus: GatewayContext, token: str) -> KeyView | None:
    return await usable_key(bus, await Keys(bus.log.js).holder_of(token))


async def usable_key(bus: GatewayContext, key: KeyView | None) -> KeyView | None:
    """The key, unless it is revoked or its client is disabled."""
    if key is None or key.revoked_at:
        return None
    enabled = key.client is None or (await bus.admission.clients.get(key.client)).enabled
    return key if enabled else None


Who = Annotated[Identity, Depends(identify)]


async def client_of(who: Who) -> str:
    return who.client


Client = Annotated[str, Depends(client_of)]


def with_priority(request: Request, asked: Asked) -> Asked:
    """The request, at no higher a priority than the caller's key has."""
    return asked.model_copy(update={"priority": request.state.who.at_most(asked.priority)})
