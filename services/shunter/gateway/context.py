"""The gateway's shared objects, and the helpers with which every route reads a request."""

import asyncio
import gzip
import io
import zlib
from dataclasses import dataclass
from typing import Annotated, Any

import zstandard
from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel
from starlette.datastructures import State

from shunter.base.errors import Malformed
from shunter.base.parsing import parse_body, too_large
from shunter.bus.queries import NATS_DOWN, Unavailable
from shunter.calling.link import CallLink
from shunter.intake.admission import Admission
from shunter.stores.rate_limits import RateLimits
from shunter_schemas import Json
from shunter_schemas.limits import MAX_BODY_BYTES

from .auth.sessions import Sessions
from .feed import Feed

OWN_BODIES: set[type[BaseModel]] = set()


@dataclass(frozen=True)
class GatewayContext(CallLink):
    feed: Feed
    admission: Admission
    sessions: Sessions
    rate_limits: RateLimits | None


async def context_of(request: Request) -> GatewayContext:
    return linked(request.app.state)


def linked(state: State) -> GatewayContext:
    link: GatewayContext | None = state.link
    if link is None or not link.log.nc.is_connected:
        raise Unavailable(NATS_DOWN)
    return link


Bus = Annotated[GatewayContext, Depends(context_of)]


def body_of(shape: type[BaseModel]) -> Json:
    """Describes a body that its route reads itself, to hold it to the limits."""
    OWN_BODIES.add(shape)
    schema = {"$ref": f"#/components/schemas/{shape.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


async def json_body(request: Request) -> Any:
    """The body, held to the limits, whatever its content type says."""
    body = await raw_body(request, MAX_BODY_BYTES)
    if encoding := encoding_of(request):
        body = await decompressed(body, encoding, MAX_BODY_BYTES)
    return parse_body(body)


def encoding_of(request: Request) -> str:
    """The body's compression, which is empty if it has none."""
    encoding = request.headers.get("content-encoding", "").lower()
    return "" if encoding == "identity" else encoding


async def decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    return await asyncio.to_thread(_decompressed, body, encoding, limit)


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    """The body's content, cut one byte past the limit, however much it holds."""
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        if encoding == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            return reader.read(limit + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise Malformed(f"The body is not valid {encoding}: {error}") from None
    raise HTTPException(415, f'Content-Encoding: "{encoding[:80]}" is unknown. Use gzip or zstd.')


async def raw_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise too_large(limit)
