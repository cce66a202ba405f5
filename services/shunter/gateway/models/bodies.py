"""Reads the body of a model call, within the gateway's budget of bytes."""

import asyncio

from fastapi import HTTPException, Request

from shunter.base.errors import Malformed
from shunter.base.parsing import parse_body, too_large
from shunter_schemas import Json
from shunter_schemas.limits import MAX_CALL_BYTES

from ..context import decompressed, encoding_of
from .byte_budget import SMALL, share_of

_SILENT_SECONDS = 60


async def body_of_call(request: Request) -> Json:
    if not isinstance(body := parse_body(await bytes_of_call(request), MAX_CALL_BYTES), dict):
        raise Malformed("The body must be a JSON object.")
    any_case = request.scope["path"].startswith("/ollama/")  # As Ollama reads its fields.
    return {name.casefold(): value for name, value in body.items()} if any_case else body


async def bytes_of_call(request: Request) -> bytes:
    share, encoding = share_of(request), encoding_of(request)
    declared = int(request.headers.get("content-length", 0))
    if declared > MAX_CALL_BYTES:
        raise too_large(MAX_CALL_BYTES)
    body = await _received(request, declared if declared and not encoding else MAX_CALL_BYTES)
    if encoding:
        plain = await decompressed(body, encoding, SMALL)
        if len(plain) > SMALL:
            await share.add(MAX_CALL_BYTES - share.size)
            plain = await decompressed(body, encoding, MAX_CALL_BYTES)
        body = plain
    share.shrink_to(len(body))
    return body


async def _received(request: Request, most: int) -> bytes:
    """Read the body. Once that turns out to be large, wait for `most` bytes of the budget."""
    share, chunks, size = share_of(request), [], 0
    try:
        async with asyncio.timeout(None) as silence:
            async for chunk in request.stream():
                chunks.append(chunk)
                size += len(chunk)
                if size > MAX_CALL_BYTES:
                    raise too_large(MAX_CALL_BYTES)
                if size > SMALL:
                    if not share.size:
                        await share.add(most)
                    silence.reschedule(asyncio.get_running_loop().time() + _SILENT_SECONDS)
    except TimeoutError:
        raise HTTPException(408, f"No more of the body came for {_SILENT_SECONDS} s.") from None
    return b"".join(chunks)
