"""A model's server, called over HTTP with nothing in between."""

import json
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property

import aiohttp
import httpx2
from yarl import URL

from shunter.base.text import as_text
from shunter.config.models import ModelConfig
from shunter_schemas import Json

_IDLE_SECONDS = 2  # Servers close an idle connection after 5 s, and a request must not race that.


class ServerError(Exception):
    def __init__(self, words: str, status: int | None, headers: Mapping[str, str]) -> None:
        super().__init__(words)
        self.status_code, self.headers = status, headers


class Direct:
    def __init__(self, config: ModelConfig) -> None:
        assert config.server
        self.config = config
        self._url = URL(config.server.rstrip("/"))

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        url, key = self._url, self.config.api_key
        # With `trust_env`, aiohttp would look the proxy up in a thread for every request.
        direct = urllib.request.proxy_bypass(f"{url.host}:{url.port}")
        proxy = None if direct else urllib.request.getproxies().get(url.scheme)
        trusted = httpx2.create_ssl_context() if url.scheme == "https" else True
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=trusted),
            headers={"Authorization": f"Bearer {key}"} if key and not url.user else {},
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(),  # The attempt bounds the server's silence.
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def ask(self, path: str, body: Json) -> Json:
        async with self._post(path, body) as response:
            return _document(await response.read())

    async def documents(self, path: str, body: Json, prefix: bytes) -> AsyncGenerator[Json, None]:
        """The JSON object on each line of the response that starts with `prefix`."""
        async with self._post(path, body) as response:
            rest = b""
            while (piece := await response.content.readany()) or rest:
                *lines, rest = (rest + (piece or b"\n")).split(b"\n")
                for line in lines:
                    text = line.removeprefix(prefix).strip()
                    if line.startswith(prefix) and text not in (b"", b"[DONE]"):
                        yield _document(text)

    @asynccontextmanager
    async def _post(self, path: str, body: Json) -> AsyncIterator[aiohttp.ClientResponse]:
        url = (self._url / path).with_query(self._url.query)
        async with self._session.post(url, json=body) as response:
            if response.status != 200:
                words = await response.text(errors="replace")
                with suppress(ValueError):
                    words = _words(json.loads(words))
                raise ServerError(
                    f"HTTP {response.status}: {words}", response.status, response.headers
                )
            yield response


def _document(text: bytes) -> Json:
    document: Json = json.loads(text)
    if document.get("error"):
        raise ServerError(_words(document), None, {})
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
