"""Batches: their order against sending the lines oneself, a chat beside one, and their size."""

import asyncio
import json
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import openai
import psutil

from shunter.cli.output import show_table
from shunter_schemas import Json

from .harness import free_port, say, shunter
from .instant_server import instant_server
from .real_llama import llama_argv, llama_server, llama_version, llama_weights
from .real_ollama import MEDIUM, SMALL
from .sharing import CONTEXT, Way, text, unload_all, ways_to

LINES, INSTRUCTION_TOKENS, OWN_TOKENS, REPLY_TOKENS = 400, 500, 20, 3
AT_ONCE, CHATS = 4, 15
_MODELS = SMALL.name, MEDIUM.name


def _body(model: str, instructions: str, reply: int = REPLY_TOKENS) -> Json:
    messages = [
        {"role": "system", "content": instructions},
        {"role": "user", "content": text(OWN_TOKENS)},
    ]
    return {"model": model, "messages": messages, "max_tokens": reply, "ignore_eos": True}


@contextmanager
def _router() -> Iterator[tuple[Way, Way]]:
    """A router with room for one model, of four slots, and with its cache in RAM."""
    print(llama_version())
    with tempfile.TemporaryDirectory() as scratch:
        presets = "".join(f"[{m.name}]\nmodel = {llama_weights(m)}\n" for m in (SMALL, MEDIUM))
        (file := Path(scratch, "presets.ini")).write_text(presets)
        argv = llama_argv(2 * CONTEXT, second_cache=True)
        argv[argv.index("--parallel") + 1] = str(AT_ONCE)
        sizes = "".join(f"[models.{name}]\nvram_gb = 1\n" for name in _MODELS)
        with (
            llama_server("--models-preset", file, "--models-max", "1", argv=argv) as url,
            ways_to(url, 1, sizes) as ways,
        ):
            yield ways


async def _begin(client: openai.AsyncOpenAI, bodies: Sequence[Json]) -> str:
    lines = (json.dumps({"custom_id": str(n), "body": body}) for n, body in enumerate(bodies))
    file = await client.files.create(file=("b.jsonl", "\n".join(lines).encode()), purpose="batch")
    batch = await client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
    )
    return batch.id


async def _as_a_batch(way: Way, bodies: Sequence[Json]) -> None:
    async with way.client() as client:
        id = await _begin(client, bodies)
        while (batch := await client.batches.retrieve(id)).status != "completed":  # noqa: ASYNC110
            await asyncio.sleep(0.25)
        results = await client.files.content(str(batch.output_file_id))
        assert results.content.count(b"\n") == len(bodies)


async def _four_at_a_time(way: Way, bodies: Sequence[Json]) -> None:
    left = iter(bodies)

    async def send(client: openai.AsyncOpenAI) -> None:
        for body in left:
            await client.post("/chat/completions", body=body, cast_to=object)

    async with way.client() as client:
        await asyncio.gather(*(send(client) for _ in range(AT_ONCE)))


def order() -> None:
    """400 mixed lines for two models of which one fits, on llama.cpp's router. In seconds."""
    instructions, dice = text(INSTRUCTION_TOKENS), random.Random(1)
    mixed = [_body(dice.choice(_MODELS), instructions) for _ in range(LINES)]
    by_model = sorted(mixed, key=lambda body: body["model"])
    with _router() as (direct, ours):
        runs = {
            "A batch": (_as_a_batch, ours, mixed),
            "Four at a time, in the best order": (_four_at_a_time, direct, by_model),
            "Four at a time, in the file's order": (_four_at_a_time, direct, mixed),
        }
        seconds = {}
        for name, (send, way, bodies) in runs.items():
            asyncio.run(unload_all(direct))
            began = time.perf_counter()
            asyncio.run(send(way, bodies))
            seconds[name] = time.perf_counter() - began
            say(f"{name}: {seconds[name]:.1f} s")
    rows = ((name, f"{s:.1f}", f"{s / seconds['A batch']:.2f}") for name, s in seconds.items())
    show_table(["", "SECONDS", "TIMES THE BATCH"], rows)


def chat() -> None:
    """A chat's first token while a batch runs on its model, on llama.cpp's router. In seconds."""
    with _router() as (_, ours):
        waits = asyncio.run(_chats(ours))
    rows = ((n, f"{statistics.median(w):.2f}", f"{max(w):.2f}") for n, w in waits.items())
    show_table(["", "MEDIAN", "LONGEST"], rows)


async def _chats(way: Way) -> dict[str, list[float]]:
    async def first_token(client: openai.AsyncOpenAI, words: int = OWN_TOKENS) -> float:
        messages: list[Any] = [{"role": "user", "content": text(words)}]
        began = time.perf_counter()
        stream = await client.chat.completions.create(
            model=SMALL.name, messages=messages, max_tokens=REPLY_TOKENS, stream=True
        )
        times = [time.perf_counter() async for _ in stream]
        return times[0] - began

    async def chats(client: openai.AsyncOpenAI) -> list[float]:
        waits, dice = [], random.Random(1)
        for _ in range(CHATS):
            await asyncio.sleep(dice.uniform(1, 6))
            waits.append(await first_token(client))
        return waits

    async with way.client() as client:
        await first_token(client)
        reading = [await first_token(client, INSTRUCTION_TOKENS + OWN_TOKENS) for _ in range(3)]
        waits = {"Reading one line's prompt": reading, "An idle card": await chats(client)}
        shared = text(INSTRUCTION_TOKENS)
        for name, own in (("shared instructions", False), ("prompts of their own", True)):
            texts = (text(INSTRUCTION_TOKENS) if own else shared for _ in range(2000))
            id = await _begin(client, [_body(SMALL.name, each, 100) for each in texts])
            waits[f"Beside lines with {name}"] = await chats(client)
            await client.batches.cancel(id)
            await asyncio.sleep(10)
    return waits


def size() -> None:
    """Batches of 5,000 and 50,000 lines of 2 KB, on a server that answers at once."""
    rows = []
    for count in (5_000, 50_000):
        with instant_server(free_port()) as url:
            model = {"id": "openai/m", "api_base": url, "gpu": "main", "slots": 8}
            with shunter("", gpus={"main": {"vram_gb": 24}}, models={"m": model}) as running:
                way = Way(str(running.status.url), running.defaults["admin_token"])
                pids = {each.name: each.pid for each in running.status.processes}
                instructions = text(INSTRUCTION_TOKENS)
                bodies = [_body("m", instructions) for _ in range(count)]
                seconds, most = asyncio.run(_timed_with_memory(way, bodies, pids))
        rows.append((count, f"{1000 * seconds / count:.2f}", *most.values()))
    show_table(["LINES", "MS A LINE", *(f"MOST MB OF {name.upper()}" for name in most)], rows)


async def _timed_with_memory(
    way: Way, bodies: Sequence[Json], pids: dict[str, int]
) -> tuple[float, dict[str, int]]:
    most, began = dict.fromkeys(("gateway", "llm", "nats"), 0), time.perf_counter()
    running = asyncio.create_task(_as_a_batch(way, bodies))
    while not running.done():
        for name in most:
            most[name] = max(most[name], psutil.Process(pids[name]).memory_info().rss >> 20)
        await asyncio.wait([running], timeout=0.2)
    running.result()
    return time.perf_counter() - began, most
