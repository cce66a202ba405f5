"""A model's server, called over HTTP with nothing in between."""

import asyncio
import json
import re
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

import aiohttp
import httpx2
from pydantic_core import to_json
from yarl import URL

from shunter.base.text import as_text
from shunter_schemas import Json

_IDLE_SECONDS = 2  # Servers close an idle connection after 5 s, and a request must not race that.
_FRAME_ENDS = {
    "text/event-stream": re.compile(rb"\n\r?\n"),
    "application/x-ndjson": re.compile(rb"\n"),
}
DONE = b"[DONE]"
_PROMPT_READS, _LARGE_READ, _GATHERING_SECONDS = 4, 16 * 1024, 0.1


class ServerError(Exception):
    def __init__(
        self, body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        words = body.decode(errors="replace")
        with suppress(ValueError):
            words = _words(json.loads(words))
        super().__init__(f"HTTP {status}: {words}" if status else words)
        self.body, self.status_code, self.headers = body, status, headers or {}


UNANSWERED = (aiohttp.ClientError, ServerError, TimeoutError, ValueError)
QUESTION_SECONDS = 5


class HttpServer:
    def __init__(self, url: str, key: str | None, key_header: str | None = None) -> None:
        self.key = key
        self._url = URL(url.rstrip("/"))
        credential = {key_header: key} if key_header else {"Authorization": f"Bearer {key}"}
        self._headers = credential if key and not self._url.user else {}

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        url = self._url
        # With `trust_env`, aiohttp would look the proxy up in a thread for every request.
        direct = urllib.request.proxy_bypass(f"{url.host}:{url.port}")
        proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        trusted = httpx2.create_ssl_context() if url.scheme == "https" else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=trusted),
            json_serialize=lambda body: to_json(body).decode(),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={name: str(value) for name, value in self._headers.items()},
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(),  # The attempt bounds the server's silence.
        )

    async def aclose(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    async def ask(self, path: str, body: Json | None = None, **options: Any) -> Json:
        method = "GET" if body is None else "POST"
        async with self.open(method, path, json=body, **options) as response:
            return _document(await response.read())

    async def ask_by(
        self, method: str, path: str, query: Mapping[str, str], body: Json | None
    ) -> Json:
        async with self.open(method, path, params=query, json=body) as response:
            return _document(await response.read())

    async def refuses_connections(self, seconds: float) -> bool:
        try:
            async with self._session.head(self._url, timeout=aiohttp.ClientTimeout(seconds)):
                return False
        except (aiohttp.ClientError, TimeoutError) as error:
            return isinstance(error, aiohttp.ClientConnectorError | TimeoutError)

    async def documents(self, path: str, body: Json) -> AsyncGenerator[Json, None]:
        """The JSON objects of a streamed reply, with an empty one for each ping."""
        async with self.open("POST", path, json=body) as response:
            async for batch in frames_of(response):
                for data in [data_of(frame, response) for frame in batch] or [b""]:
                    yield {} if data in (b"", DONE) else _document(data)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = (self._url / path).with_query(self._url.query)
        async with self._session.request(method, url, **options) as response:
            if not 200 <= response.status < 300:
                raise ServerError(await response.read(), response.status, response.headers)
            yield response


def is_stream(response: aiohttp.ClientResponse) -> bool:
    return response.content_type in _FRAME_ENDS


async def frames_of(response: aiohttp.ClientResponse) -> AsyncGenerator[list[bytes], None]:
    """The events or lines that each read completes. A reply that is no stream is one frame."""
    end, rest = _FRAME_ENDS.get(response.content_type), bytearray()
    async for piece in _reads(response):
        searched = max(len(rest) - 2, 0)
        rest += piece
        cuts = [0, *(found.end() for found in end.finditer(rest, searched))] if end else [0]
        yield [bytes(rest[start:stop]) for start, stop in pairwise(cuts)]
        del rest[: cuts[-1]]
    if rest:
        yield [bytes(rest)]


async def _reads(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The first tokens and the end are read at once, and those between a few at a time.

    Passing each on by itself takes CPU that a model on the same cores would lose.
    """
    count = 0
    while piece := await response.content.readany():
        yield piece
        count += 1
        if count >= _PROMPT_READS and len(piece) < _LARGE_READ and is_stream(response):
            with suppress(TimeoutError):
                async with asyncio.timeout(_GATHERING_SECONDS):
                    await response.content.wait_eof()


def data_of(frame: bytes, response: aiohttp.ClientResponse) -> bytes:
    if response.content_type != "text/event-stream":
        return frame.strip()
    lines = [line[5:].strip() for line in frame.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines)


def _document(text: bytes) -> Json:
    document: Json = json.loads(text)
    if document.get("error"):
        raise ServerError(text)
    return document


def _words(error: object) -> str:
    """The message, after any code or parameter, by which the kind of fault may be told."""
    match error:
        case {"error": inner}:
            return _words(inner)
        case {"message": str(message), **more}:
            labels = (more.get(name) for name in ("code", "param"))
            return ": ".join([*(label for label in labels if isinstance(label, str)), message])
    return as_text(error)
