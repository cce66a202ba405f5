"""The two ways to wait for HTTP: in an event loop, or by blocking the thread."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

import httpx2


class AsyncHttp:
    def __init__(self, **options: Any) -> None:
        self.client = httpx2.AsyncClient(**options)

    async def send(self, request: httpx2.Request, stream: bool) -> httpx2.Response:
        response = await self.client.send(request, stream=stream)
        if not response.is_success:
            await response.aread()
        return response

    async def messages(
        self, response: httpx2.Response
    ) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        async for message in httpx2.EventSource(response, max_event_size=None):
            yield message

    async def pieces(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        async for piece in response.aiter_bytes():
            yield piece

    async def release(self, response: httpx2.Response) -> None:
        await response.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        await self.client.aclose()


class BlockingHttp:
    """None of these coroutines ever suspends, so they run without an event loop."""

    def __init__(self, **options: Any) -> None:
        self.client = httpx2.Client(**options)

    async def send(self, request: httpx2.Request, stream: bool) -> httpx2.Response:
        response = self.client.send(request, stream=stream)
        if not response.is_success:
            response.read()
        return response

    async def messages(
        self, response: httpx2.Response
    ) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        for message in httpx2.EventSource(response, max_event_size=None):
            yield message

    async def pieces(self, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        for piece in response.iter_bytes():
            yield piece

    async def release(self, response: httpx2.Response) -> None:
        response.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def close(self) -> None:
        self.client.close()
