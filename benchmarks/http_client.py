"""The CPU time that reading a model's stream takes, with each HTTP client."""

import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

import httpx2
import uvloop

from shunter.config.models import ModelConfig
from shunter.llm.providers.compatible import Compatible
from shunter.llm.providers.server import HttpServer
from shunter.testing import Reply, ScriptedModel

CHUNKS, CALLS, AT_ONCE, ROUNDS = 50, 8, 16, 5
_REQUEST = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}


def run() -> None:
    """CPU time for a streamed reply, with aiohttp as shipped and with httpx2 and its SSE parser"""
    with ScriptedModel().when("", Reply(["word "] * CHUNKS, delay=0.001)).serve() as url:
        shipped, other = uvloop.run(_compare(url))
    print("| aiohttp | httpx2 | httpx2 / aiohttp |\n|---|---|---|")
    print(f"| {shipped * 1000:.1f} ms | {other * 1000:.1f} ms | {other / shipped:.1f} |")


async def _compare(url: str) -> tuple[float, float]:
    provider = Compatible(ModelConfig(id="openai/m", api_base=url), server := HttpServer(url, None))
    async with aclosing(server), httpx2.AsyncClient(base_url=url, trust_env=False) as http:

        async def with_aiohttp() -> int:
            return len([chunk async for chunk in provider.stream(_REQUEST) if chunk])

        async def with_httpx2() -> int:
            async with http.stream("POST", "chat/completions", json=_REQUEST) as response:
                events = httpx2.EventSource(response)
                return len([json.loads(e.data) async for e in events if e.data != "[DONE]"])

        rounds = [(await _cpu(with_aiohttp), await _cpu(with_httpx2)) for _ in range(ROUNDS)]
    return statistics.median(r[0] for r in rounds), statistics.median(r[1] for r in rounds)


async def _cpu(call: Callable[[], Awaitable[int]]) -> float:
    """Seconds for each call. The server has a thread of its own, which is not counted."""
    began = time.thread_time()
    for _ in range(CALLS):
        assert min(await asyncio.gather(*(call() for _ in range(AT_ONCE)))) >= CHUNKS
    return (time.thread_time() - began) / (CALLS * AT_ONCE)
