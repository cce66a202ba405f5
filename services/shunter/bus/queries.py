"""Commands and queries: a request to the worker that owns something, and its reply."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, cast

import structlog
from faststream.nats import NatsBroker, NatsResponse
from nats import errors
from nats.aio.client import Client
from pydantic import ValidationError

from shunter_schemas import Ask, Model

from . import streams
from .bodies import Bodies

Reply = TypeVar("Reply", bound=Model)
A = TypeVar("A", bound=Ask[Any])

# The headers of NATS's own service API.
_ERROR = "Nats-Service-Error"
_ERROR_CODE = "Nats-Service-Error-Code"
_TIMEOUT, _PATIENCE = 8, 10
NATS_DOWN = "NATS is not reachable. Try again shortly."

logger = structlog.get_logger()


class Unavailable(Exception):
    """The request can't be served now. The message says what is down."""


@asynccontextmanager
async def request_timeout() -> AsyncIterator[None]:
    """The log waits out an outage; a caller is told of it."""
    try:
        async with asyncio.timeout(_PATIENCE):
            yield
    except TimeoutError:
        raise Unavailable(NATS_DOWN) from None


async def ask(nc: Client, request: Ask[Reply]) -> Reply:
    bodies = Bodies(nc, streams.REPLIES)
    payload, headers = await bodies.pack(request.model_dump_json().encode(), request.client)
    try:
        reply = await nc.request(request.subject, payload, _TIMEOUT, headers=headers or None)
    except errors.Error:
        raise Unavailable(f"No worker answered on {request.subject}. Is one running?") from None
    if reply.headers and _ERROR in reply.headers:
        raise Unavailable(reply.headers[_ERROR])
    body = await bodies.unpack(reply.data, reply.headers)
    return cast(Reply, request.reply.model_validate_json(body))


def answer(broker: NatsBroker, kind: type[A], respond: Callable[[A], Awaitable[Model]]) -> None:
    """Have one replica answer each request of this kind."""

    async def raw(message: Any) -> bytes:
        return await Bodies(broker.connection, streams.REPLIES).unpack(
            message.body, message.headers
        )

    async def handle(body: bytes) -> NatsResponse:
        try:
            request = kind.model_validate_json(body)
        except ValidationError as error:
            return _refusal(400, str(error))
        try:
            reply = (await respond(request)).model_dump_json().encode()
        except Unavailable as error:
            return _refusal(503, str(error))
        except Exception as error:
            logger.exception("request.failed", subject=kind.subject)
            return _refusal(500, f"{kind.subject} failed with {type(error).__name__}.")
        bodies = Bodies(broker.connection, streams.REPLIES)
        payload, headers = await bodies.pack(reply, request.client)
        return NatsResponse(payload, headers=headers)

    broker.subscriber(kind.subject, queue="shunter", max_workers=16, decoder=raw)(handle)


def error_headers(code: int, message: str) -> dict[str, str]:
    return {_ERROR: " ".join(message.split())[:2000], _ERROR_CODE: str(code)}


def _refusal(code: int, message: str) -> NatsResponse:
    return NatsResponse(b"", headers=error_headers(code, message))
