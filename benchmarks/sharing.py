"""Agents with long histories, and autocomplete, that share a real server: alone and by Shunter."""

import asyncio
import itertools
import math
import random
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import openai

from shunter.base.cancellation import stop
from shunter.cli.output import show_table
from shunter.llm.gpu.backends.base import Backend
from shunter.llm.gpu.backends.llama_cpp import LlamaRouter
from shunter.llm.gpu.backends.ollama import OllamaServer

from .harness import say, shunter
from .real_llama import llama_argv, llama_router
from .real_ollama import EMBEDDER, MEDIUM, SMALL, real_ollama

CONTEXT = 2048
HISTORY_TOKENS, CALLS, REPLY_TOKENS, PAUSE = 1000, 10, 3, 0.3
COMPLETIONS = 20
MOST_TIMES = 8
"""A server alone is stopped after so many times Shunter's time."""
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

    async def agent(self, model: str, calls: float = CALLS, priority: str = "foreground") -> None:
        messages: list[Any] = [{"role": "user", "content": text(HISTORY_TOKENS)}]
        async with self.client(priority) as client:
            while len(messages) < 2 * calls:
                reply = await client.chat.completions.create(
                    model=model, messages=messages, max_tokens=REPLY_TOKENS, temperature=0
                )
                self.agent_calls += 1
                assert reply.usage
                assert HISTORY_TOKENS < reply.usage.prompt_tokens < CONTEXT
                messages.append({"role": "assistant", "content": reply.choices[0].message.content})
                messages.append({"role": "user", "content": text(10)})
                await asyncio.sleep(PAUSE)


@contextmanager
def ways_to(url: str, kind: str, vram_gb: float) -> Iterator[tuple[Way, Way]]:
    server = f'kind = "{kind}"\nurl = "{url}"\ngpu = "main"\ncontext = {CONTEXT}\n'
    with shunter(f"[gpus.main]\nvram_gb = {vram_gb}\n[servers.box]\n{server}") as running:
        yield Way(url), Way(str(running.status.url), running.defaults["admin_token"])


def _ollama(*models: Any, most: int) -> Any:
    return real_ollama(
        *models, OLLAMA_MAX_LOADED_MODELS=str(most), OLLAMA_CONTEXT_LENGTH=str(CONTEXT)
    )


def agents() -> None:
    """Two agents whose histories grow, on an Ollama with room for one model. In seconds."""
    with _ollama(MEDIUM, SMALL, most=1) as url, ways_to(url, "ollama", 0.6) as ways:
        workloads = {"Two models": _TWO, "One model, one slot": (SMALL.name,) * 2}
        _compare(lambda: OllamaServer(url, None), ways, workloads)


def router() -> None:
    """The same on llama.cpp's router, with --models-max 1. In seconds."""
    argv = llama_argv(CONTEXT, second_cache=True)
    with llama_router(*_TWO, most=1, argv=argv) as url, ways_to(url, "llama.cpp", 0.6) as ways:
        _compare(lambda: LlamaRouter(f"{url}/v1", None), ways, {"Two models": _TWO})


def _compare(
    backend: Callable[[], Backend], ways: tuple[Way, Way], workloads: Mapping[str, tuple[str, ...]]
) -> None:
    rows = []
    for name, models in workloads.items():
        ours, in_turn, own = asyncio.run(_two_agents(backend, *ways, models))
        times = (f"{seconds:.1f}" for seconds in (own, in_turn, ours))
        rows.append((name, *times, f"{own / ours:.2f}", f"{ours / in_turn:.2f}"))
    show_table(["WORKLOAD", "AT ONCE", "IN TURN", "SHUNTER", "AS FAST", "SHUNTER / IN TURN"], rows)


async def _two_agents(
    backend: Callable[[], Backend], direct: Way, queued: Way, models: tuple[str, ...]
) -> list[float]:
    async def from_cold(way: Way, *, at_once: bool, limit: float | None = None) -> float:
        server = backend()
        for loaded_model in await server.loaded_models():
            await server.unload(loaded_model.name, 60)
        await server.aclose()
        await asyncio.sleep(3)  # Shunter sees it too.
        began, way.agent_calls = time.perf_counter(), 0
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                for together in [models] if at_once else zip(models):
                    await asyncio.gather(*map(way.agent, together))
        seconds = time.perf_counter() - began
        say(f"{models}: {way.agent_calls} of {2 * CALLS} calls in {seconds:.1f} s")
        return seconds

    return [
        ours := await from_cold(queued, at_once=True),
        await from_cold(direct, at_once=False),
        await from_cold(direct, at_once=True, limit=MOST_TIMES * ours),
    ]


def autocomplete() -> None:
    """Autocomplete's first token, while an agent and an indexer work. In seconds."""
    with _ollama(SMALL, EMBEDDER, most=2) as url, ways_to(url, "ollama", 1) as ways:
        own, ours = (asyncio.run(_completions(way)) for way in ways)
    show_table(
        ["FIRST TOKEN", "OLLAMA", "SHUNTER", "AS SOON"],
        (
            (name, f"{of(own):.2f}", f"{of(ours):.2f}", f"{of(own) / of(ours):.1f}")
            for name, of in (("Median", statistics.median), ("95th percentile", _p95))
        ),
    )


async def _completions(way: Way) -> list[float]:
    async def index() -> None:
        async with way.client("background") as client:
            while True:
                await client.embeddings.create(model=EMBEDDER.name, input=text(100))
                await asyncio.sleep(PAUSE)

    async def complete(client: openai.AsyncOpenAI) -> float:
        began = time.perf_counter()
        stream = await client.completions.create(
            model=SMALL.name, prompt=text(20), max_tokens=REPLY_TOKENS, stream=True
        )
        arrivals = [time.perf_counter() async for _ in stream]
        return arrivals[0] - began

    chance, waits = random.Random(1), []
    async with way.client() as editor:
        await complete(editor)
        async with _meanwhile(index(), way.agent(SMALL.name, 50, "background")):
            while not way.agent_calls:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            for _ in range(COMPLETIONS):
                await asyncio.sleep(chance.uniform(0.5, 3))
                waits.append(await complete(editor))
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
