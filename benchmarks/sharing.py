"""Agents with long histories, and autocomplete, that share a real server: alone and by Shunter."""

import asyncio
import itertools
import math
import random
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

from shunter.base.cancellation import stop
from shunter.cli.output import show_table
from shunter.llm.gpu.backends.llama_cpp import LlamaRouter

from .harness import say, shunter
from .real_llama import llama_argv, llama_server, llama_version, llama_weights
from .real_ollama import EMBEDDER, MEDIUM, SMALL

CONTEXT = 4096
HISTORY_TOKENS, CALLS, PAUSE = 1000, 10, 0.3
REPLY_SIZES = 3, 100
COMPLETIONS, BACKLOG = 40, 20
_WORDS = "the bee flies to a red flower and takes its food back home in spring"
_TEXTS = itertools.count()
_TWO = MEDIUM.name, SMALL.name


def text(tokens: int) -> str:
    """Each word is one token, and no two texts begin alike."""
    return " ".join(random.Random(next(_TEXTS)).choices(_WORDS.split(), k=tokens))


@dataclass
class Way:
    """A way to reach the models, in OpenAI's protocol: their server's URL, or Shunter's."""

    url: str
    token: str = "none"
    agent_calls: int = 0

    def client(self, priority: str = "foreground") -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=f"{self.url}/v1",
            api_key=self.token,
            default_headers={"X-Shunter-Priority": priority},
            timeout=3600,
            max_retries=100,  # The router fails a call whose model it unloads for another.
        )

    async def agent(
        self, model: str, reply_tokens: int, calls: int = CALLS, priority: str = "foreground"
    ) -> None:
        async with self.client(priority) as client:
            for number in range(calls):
                if number % CALLS == 0:  # An agent that goes on begins its next job.
                    messages: list[Any] = [{"role": "user", "content": text(HISTORY_TOKENS)}]
                reply = await client.chat.completions.create(
                    model=model,
                    messages=messages,
                    max_tokens=reply_tokens,
                    temperature=0,
                    extra_body={"ignore_eos": True},
                )
                self.agent_calls += 1
                assert reply.usage
                assert HISTORY_TOKENS < reply.usage.prompt_tokens < CONTEXT
                messages.append({"role": "assistant", "content": reply.choices[0].message.content})
                messages.append({"role": "user", "content": text(10)})
                await asyncio.sleep(PAUSE)


@contextmanager
def ways_to(url: str, vram_gb: float, more: str = "") -> Iterator[tuple[Way, Way]]:
    """The router itself, and Shunter before it. `more` goes on from the server's table."""
    server = f'kind = "llama.cpp"\nurl = "{url}"\ngpu = "main"\n{more}'
    with shunter(f"[gpus.main]\nvram_gb = {vram_gb}\n[servers.box]\n{server}") as running:
        yield Way(url), Way(str(running.status.url), running.defaults["admin_token"])


async def unload_all(direct: Way) -> None:
    async with aclosing(LlamaRouter(f"{direct.url}/v1", None)) as server:
        for loaded_model in await server.loaded_models():
            await server.unload(loaded_model.name, 60)
    await asyncio.sleep(3)  # Shunter sees it too.


@contextmanager
def _router(most: int) -> Iterator[tuple[Way, Way]]:
    """A router with its cache in RAM, and room for `most` models of one slot each."""
    print(llama_version())
    with tempfile.TemporaryDirectory() as scratch:
        models = (MEDIUM, SMALL, EMBEDDER)
        presets = "".join(f"[{each.name}]\nmodel = {llama_weights(each)}\n" for each in models)
        (file := Path(scratch, "presets.ini")).write_text(f"{presets}embeddings = true\n")
        argv = [*llama_argv(CONTEXT, second_cache=True), "--slot-save-path", scratch]
        sizes = "".join(f"[models.{each.name}]\nvram_gb = 1\n" for each in models)
        with (
            llama_server("--models-preset", file, "--models-max", str(most), argv=argv) as url,
            ways_to(url, most, f'slots_dir = "{scratch}"\n{sizes}') as ways,
        ):
            yield ways


def agents() -> None:
    """Two agents with histories, on llama.cpp's router with room for one model. In seconds."""
    rows = []
    with _router(most=1) as ways:
        for reply in REPLY_SIZES:
            own, ours = (asyncio.run(_two_agents(way, ways[0], reply)) for way in ways)
            rows.append((reply, f"{own:.1f}", f"{ours:.1f}", f"{own / ours:.2f}"))
    show_table(["REPLY", "ALONE", "SHUNTER", "AS FAST"], rows)


async def _two_agents(way: Way, direct: Way, reply: int) -> float:
    await unload_all(direct)
    began = time.perf_counter()
    await asyncio.gather(*(way.agent(model, reply) for model in _TWO))
    seconds = time.perf_counter() - began
    say(f"Replies of {reply}: {seconds:.1f} s")
    return seconds


def autocomplete() -> None:
    """The first token of someone who types, beside background work on llama.cpp. In seconds."""
    rows = []
    with _router(most=2) as ways:
        for reply in REPLY_SIZES:
            own, ours = (asyncio.run(_first_tokens(way, reply)) for way in ways)
            for name, alone in own.items():
                figures = f"{alone:.2f}", f"{ours[name]:.2f}", f"{alone / ours[name]:.1f}"
                rows.append((name, reply, *figures))
    show_table(["FIRST TOKEN", "REPLY", "ALONE", "SHUNTER", "AS SOON"], rows)


async def _first_tokens(way: Way, reply: int) -> Mapping[str, float]:
    waits = await _completions(way, reply)
    return {
        "Beside an agent and an indexer, median": statistics.median(waits),
        "The same, 95th percentile": _p95(waits),
        f"Behind {BACKLOG} background calls": await _behind_a_backlog(way, reply),
    }


async def _complete(client: openai.AsyncOpenAI, words: int = 20, reply: int = 3) -> float:
    """Gives the seconds until the first token."""
    began = time.perf_counter()
    stream = await client.completions.create(
        model=SMALL.name,
        prompt=text(words),
        max_tokens=reply,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    arrivals = [time.perf_counter() async for _ in stream]
    return arrivals[0] - began


async def _behind_a_backlog(way: Way, reply: int) -> float:
    async with way.client("background") as batch, way.client() as person:
        backlog = asyncio.gather(*(_complete(batch, 100, reply) for _ in range(BACKLOG)))
        await asyncio.sleep(0.5)
        first_token = await _complete(person)
        await backlog
    return first_token


async def _completions(way: Way, reply: int) -> list[float]:
    async def index() -> None:
        async with way.client("background") as client:
            while True:
                await client.embeddings.create(model=EMBEDDER.name, input=text(100))
                await asyncio.sleep(PAUSE)

    chance, waits, way.agent_calls = random.Random(1), [], 0
    async with way.client() as editor:
        await _complete(editor)
        async with _meanwhile(index(), way.agent(SMALL.name, reply, 10**6, "background")):
            while not way.agent_calls:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            for _ in range(COMPLETIONS):
                await asyncio.sleep(chance.uniform(0.5, 3))
                waits.append(await _complete(editor))
    say(f"The agent made {way.agent_calls - 1} calls meanwhile.")
    return waits


@asynccontextmanager
async def _meanwhile(*works: Any) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(work) for work in works]
    yield
    assert not any(task.done() for task in tasks), "the background must last"
    for task in tasks:
        await stop(task)


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.95) - 1]
