"""Workloads in which a queue has nothing to gain, on llama.cpp alone and through Shunter."""

import asyncio
import itertools
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

from shunter.cli.output import show_table

from .harness import say
from .real_llama import llama_argv, llama_router, llama_version
from .sharing import CONTEXT, REPLY_SIZES, Way, text, ways_to

ROUNDS = 3
MODEL = "one"
CALLS = 4
HISTORY_TOKENS, TURN_TOKENS = 600, 150

Workload = Callable[[Way, int], Awaitable[object]]
"""It takes the tokens of each reply."""


def run() -> None:
    """Where a queue can only cost, on llama.cpp's router with its cache in RAM. In seconds."""
    print(llama_version())
    rows = []
    with tempfile.TemporaryDirectory() as slots:
        argv = [*llama_argv(CONTEXT, second_cache=True), "--slot-save-path", slots]
        with (
            llama_router(MODEL, most=1, argv=argv) as url,
            ways_to(url, 0.6, f'slots_dir = "{slots}"') as ways,
        ):
            for (name, workload), reply in itertools.product(_WORKLOADS.items(), REPLY_SIZES):
                own, ours = asyncio.run(_compare(*ways, workload, reply))
                rows.append((name, reply, f"{own:.2f}", f"{ours:.2f}", f"{ours / own:.3f}"))
    show_table(["WORKLOAD", "REPLY", "ALONE", "SHUNTER", "SHUNTER / ALONE"], rows)


async def _compare(direct: Way, queued: Way, workload: Workload, reply: int) -> tuple[float, float]:
    """The medians of rounds in which the two ways take turns to be first."""
    times: dict[str, list[float]] = {direct.url: [], queued.url: []}
    for round in range(ROUNDS):
        for way in (direct, queued) if round % 2 else (queued, direct):
            await _conversation(queued, 1, calls=1, history=1)
            began = time.perf_counter()
            await workload(way, reply)
            times[way.url].append(time.perf_counter() - began)
            say(f"{'Alone' if way is direct else 'Shunter'}: {times[way.url][-1]:.2f} s")
    return statistics.median(times[direct.url]), statistics.median(times[queued.url])


async def _conversation(
    way: Way, tokens: int, calls: int = CALLS, history: int = HISTORY_TOKENS, pause: float = 0
) -> None:
    messages: list[Any] = [{"role": "user", "content": text(history)}]
    async with way.client() as client:
        for number in range(calls):
            await asyncio.sleep(pause if number else 0)
            stream = await client.chat.completions.create(
                model=MODEL,
                messages=messages,
                max_tokens=tokens,
                stream=True,
                extra_body={"ignore_eos": True},
            )
            reply = "".join([c.choices[0].delta.content or "" async for c in stream if c.choices])
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": text(TURN_TOKENS)})


async def _two_agents(way: Way, tokens: int) -> None:
    await asyncio.gather(*(_conversation(way, tokens, pause=0.3) for _ in range(2)))


_WORKLOADS: dict[str, Workload] = {
    "One caller": _conversation,
    "Two agents, one model and slot": _two_agents,
}
