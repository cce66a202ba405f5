"""Reads an MCP server's messages, so that one which is too large or ill-formed is still of use.

The SDK holds a whole message however large it is, and refuses one with half a surrogate pair.
"""

import asyncio
import json
import os
import re
import signal
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

from shunter.base.cancellation import stop
from shunter.config.tools import McpServer
from shunter_schemas.limits import MAX_TOOL_RESULT_BYTES

_TAIL = 200
_EXIT_SECONDS = 2
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_LAST_ID = re.compile(rb'"id"\s*:\s*(\d+|"[^"]*")[^{}]*\}\s*$')
_CUT_OFF = {"type": "text", "text": "[The result is cut off here, at the limit of 16 MB.]"}


@asynccontextmanager
async def stdio(config: McpServer, env: dict[str, str], stderr: TextIO) -> AsyncIterator[Any]:
    """The SDK's environment has PATH, HOME and a few such variables, and none that holds a key."""
    process = await asyncio.create_subprocess_exec(
        str(config.command), *config.args, cwd=config.cwd, env=get_default_environment() | env,
        stdin=PIPE, stdout=PIPE, stderr=stderr, start_new_session=True,
    )  # fmt: skip
    arriving, arrived = anyio.create_memory_object_stream[SessionMessage | Exception]()
    leaving, left = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with arriving, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for line in _messages(_output_of(process), by_line=True):
                with suppress(ValueError):  # Many servers also write other things there.
                    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await arriving.send(SessionMessage(message))

    async def write() -> None:
        assert process.stdin
        with arriving, left, suppress(OSError, RuntimeError):
            async for each in left:
                text = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                process.stdin.write(f"{text}\n".encode())
                await process.stdin.drain()

    tasks = asyncio.create_task(read()), asyncio.create_task(write())
    try:
        with arrived, leaving:
            yield arrived, leaving
    finally:
        await stop(*tasks)
        await _end(process)


async def mend_response(response: httpx2.Response) -> None:
    """A hook for an HTTP client, which must ask for no compression."""
    kind = response.headers.get("content-type", "").lower()
    if "content-encoding" not in response.headers and ("json" in kind or "event-stream" in kind):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Mended(response.stream, by_line="event-stream" in kind)


class _Mended(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, *, by_line: bool) -> None:
        self._stream = stream
        self._by_line = by_line

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _messages(self._stream, by_line=self._by_line)

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _messages(chunks: AsyncIterable[bytes], *, by_line: bool) -> AsyncIterator[bytes]:
    """The messages in a stream.

    Only the start and the very end of one beyond the limit are kept.
    """
    head, tail = bytearray(), b""
    async for chunk in chunks:
        for piece in re.split(rb"(?<=\n)", chunk) if by_line else [chunk]:
            room = MAX_TOOL_RESULT_BYTES - len(head)
            head += piece[:room]
            tail = (tail + piece[room:][-_TAIL:])[-_TAIL:]
            if by_line and piece.endswith(b"\n"):
                yield _mended(bytes(head), tail)
                head, tail = bytearray(), b""
    if head:
        yield _mended(bytes(head), tail)


def _mended(head: bytes, tail: bytes) -> bytes:
    head = head.decode(errors="replace").encode()
    head = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], head)
    if not tail:
        return head
    field, brace, rest = head.partition(b"{")  # An event's line starts with "data:".
    try:
        message = from_json(brace + rest, allow_partial="trailing-strings")
        texts = [each for each in message["result"].get("content", ()) if "text" in each]
        end = head[-_TAIL:] + tail if len(tail) < _TAIL else tail
        last_id = _LAST_ID.search(end)
        id = message["id"] if "id" in message or not last_id else json.loads(last_id[1])
    except (ValueError, LookupError, TypeError, AttributeError):
        return b"\n"
    content = [*({"type": "text", "text": each["text"]} for each in texts), _CUT_OFF]
    result = {"resultType": "complete", "content": content}
    cut = json.dumps({"jsonrpc": "2.0", "id": id, "result": result}, ensure_ascii=False)
    return field + cut.encode() + b"\n"


async def _output_of(process: Process) -> AsyncIterator[bytes]:
    assert process.stdout
    while chunk := await process.stdout.read(1 << 16):
        yield chunk


async def _end(process: Process) -> None:
    """End a server as the protocol asks: close its input, and only then send signals."""
    assert process.stdin
    process.stdin.close()
    try:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_SECONDS):
                    while process.returncode is None:  # noqa: ASYNC110 - a child may keep its pipes
                        await asyncio.sleep(0.01)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, ending)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
