"""Workloads in which a queue has nothing to gain, on llama.cpp alone and through Shunter."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

from shunter.cli.output import show_table
from shunter.llm.gpu.backends.llama_cpp import LlamaRouter

from .harness import say
from .real_llama import llama_argv, llama_router
from .sharing import CONTEXT, Way, text, ways_to

ROUNDS = 5
MODELS = "one", "two"
CALLS = 4
HISTORY_TOKENS, TURN_TOKENS, REPLY_TOKENS = 600, 150, 40

Workload = Callable[[Way], Awaitable[int]]
"""Gives the number of its calls."""


def run() -> None:
    """Where a queue can only cost, on llama.cpp's router with its cache in RAM. In seconds."""
    rows = []
    for threads in (1, 2):
        argv = [*llama_argv(CONTEXT, second_cache=True), "--threads", str(threads)]
        with (
            llama_router(*MODELS, most=1, argv=argv) as url,
            ways_to(url, "llama.cpp", 0.6) as ways,
        ):
            for name, workload in _WORKLOADS.items():
                own, ours, calls = asyncio.run(_compare(*ways, workload))
                figures = (f"{own / calls:.2f}", f"{own:.2f}", f"{ours:.2f}", f"{ours / own:.3f}")
                rows.append((name, threads, *figures))
    show_table(["WORKLOAD", "THREADS", "A CALL", "ALONE", "SHUNTER", "SHUNTER / ALONE"], rows)


async def _compare(direct: Way, queued: Way, workload: Workload) -> tuple[float, float, int]:
    """The medians of rounds in which the two ways take turns to be first."""
    server = LlamaRouter(f"{direct.url}/v1", None)
    times: dict[str, list[float]] = {direct.url: [], queued.url: []}
    for round in range(ROUNDS):
        for way in (direct, queued) if round % 2 else (queued, direct):
            await server.unload(MODELS[1], 60)
            await _conversation(queued, MODELS[:1], 1, history=1)
            began = time.perf_counter()
            calls = await workload(way)
            times[way.url].append(time.perf_counter() - began)
            say(f"{'Alone' if way is direct else 'Shunter'}: {times[way.url][-1]:.2f} s")
    await server.aclose()
    return statistics.median(times[direct.url]), statistics.median(times[queued.url]), calls


async def _conversation(
    way: Way, models: tuple[str, ...], calls: int, history: int = HISTORY_TOKENS, pause: float = 0
) -> int:
    """Its calls go to these models in turn. Each streams the same number of tokens."""
    messages: list[Any] = [{"role": "user", "content": text(history)}]
    async with way.client() as client:
        for number in range(calls):
            await asyncio.sleep(pause if number else 0)
            stream = await client.chat.completions.create(
                model=models[number % len(models)],
                messages=messages,
                max_tokens=REPLY_TOKENS,
                stream=True,
                extra_body={"ignore_eos": True},
            )
            reply = "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": text(TURN_TOKENS)})
    return calls


async def _two_agents(way: Way) -> int:
    agents = (_conversation(way, MODELS[:1], CALLS, pause=0.3) for _ in range(2))
    return sum(await asyncio.gather(*agents))


_WORKLOADS: dict[str, Workload] = {
    "One caller": lambda way: _conversation(way, MODELS[:1], CALLS),
    "Two agents, one model and slot": _two_agents,
    "Two models that answer each other": lambda way: _conversation(way, MODELS, CALLS),
}
