"""The GPU queue against calling Ollama directly: one client, one server, in alternating rounds."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import ollama

from shunter.cli.output import show_table
from shunter.config.root import Config
from shunter.llm.gpu.backends.ollama import OllamaServer
from shunter.llm.gpu.fit import fit_of
from shunter.llm.gpu.memory import GB
from shunter.local.starter import Starter

from .harness import shunter
from .real_ollama import EMBEDDER, LARGE, MEDIUM, SMALL, real_ollama

CONTEXT = 2048
ROUNDS = 3
AGENT_CALLS, AGENT_TOKENS, AGENT_PAUSE = 6, 3, 0.3
BACKLOG = 20
CALL_SECONDS = 2


@dataclass(frozen=True)
class Way:
    """A way to reach the models: Ollama's own URL, or Shunter's."""

    url: str
    token: str = "none"

    def client(self, priority: str = "foreground") -> ollama.AsyncClient:
        headers = {"Authorization": f"Bearer {self.token}", "X-Shunter-Priority": priority}
        return ollama.AsyncClient(self.url, headers=headers)


Workload = Callable[[], Awaitable[float]]


def run() -> None:
    """Callers that compete for a real Ollama, which has room for one of two models. In seconds."""
    with _servers() as (direct, queued):
        asyncio.run(_compare(direct, queued))


@contextmanager
def _servers() -> Iterator[tuple[Way, Way]]:
    with real_ollama(LARGE, MEDIUM, OLLAMA_MAX_LOADED_MODELS="1") as url:
        config = "[gpus.main]\nvram_gb = 2.5\n" + "".join(
            f'[models."{model.name}"]\nid = "ollama_chat/{model.name}"\napi_base = "{url}"\n'
            f'gpu = "main"\ncontext = {CONTEXT}\n'
            for model in (LARGE, MEDIUM)
        )
        with shunter(config) as running:
            yield Way(url), Way(f"{running.status.url}/ollama", running.defaults["admin_token"])


async def _compare(direct: Way, queued: Way) -> None:
    async def from_cold(workload: Awaitable[object]) -> float:
        server = OllamaServer(direct.url, None)
        for loaded_model in await server.loaded_models():
            await server.unload(loaded_model.name, 60)
        await server.aclose()
        await asyncio.sleep(3)  # Shunter sees it too.
        return await _timed(workload)

    async def in_turn() -> None:
        await _agent(direct, LARGE)
        await _agent(direct, MEDIUM)

    async def at_once(way: Way) -> None:
        await asyncio.gather(_agent(way, LARGE), _agent(way, MEDIUM))

    agents = await _rounds(
        ROUNDS,
        lambda: from_cold(at_once(direct)),
        lambda: from_cold(at_once(queued)),
        lambda: from_cold(in_turn()),
    )
    tokens = await _tokens_in(direct, CALL_SECONDS / 2)
    behind = await _rounds(
        ROUNDS,
        lambda: _behind_a_backlog(direct, tokens),
        lambda: _behind_a_backlog(queued, tokens),
    )
    _show(
        ("Two agents at once", agents[:2]),
        ("The same, against running them in turn", (agents[2], agents[1])),
        (f"First token behind {BACKLOG} background calls", behind),
    )


def overhead() -> None:
    """One caller and one model on a real Ollama, where a queue can only cost. In seconds."""
    with _servers() as (direct, queued):
        asyncio.run(_one_caller(direct, queued))


async def _one_caller(direct: Way, queued: Way) -> None:
    async with direct.client() as own, queued.client() as ours:

        async def calls_of(tokens: int) -> list[float]:
            return await _rounds(
                ROUNDS * 15,
                lambda: _timed(_call(own, MEDIUM, tokens)),
                lambda: _timed(_call(ours, MEDIUM, tokens)),
            )

        on_every_core = await calls_of(await _tokens_in(direct, CALL_SECONDS))
        # A model on a GPU leaves the other processes some CPU.
        await own.create(MEDIUM.name, from_=MEDIUM.name, parameters={"num_thread": 1})
        on_one_core = await calls_of(await _tokens_in(direct, CALL_SECONDS))
        _show(
            ("The model on one core", on_one_core),
            ("The model on every core", on_every_core),
            ("A reply of one token", await calls_of(1)),
        )


def _show(*rows: tuple[str, Sequence[float]]) -> None:
    show_table(
        ["WORKLOAD", "OLLAMA", "SHUNTER", "SHUNTER / OLLAMA"],
        ((name, f"{own:.2f}", f"{ours:.2f}", f"{ours / own:.3f}") for name, (own, ours) in rows),
    )


async def _tokens_in(way: Way, seconds: float) -> int:
    async with way.client() as client:
        await _call(client, MEDIUM, 1)
        short, long = await _rounds(
            ROUNDS,
            lambda: _timed(_call(client, MEDIUM, 1)),
            lambda: _timed(_call(client, MEDIUM, 65)),
        )
    return 1 + round(64 * (seconds - short) / (long - short))


async def _rounds(count: int, *workloads: Workload) -> list[float]:
    """The median of each."""
    rounds = [[await workload() for workload in workloads] for _ in range(count)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


async def _timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _call(client: ollama.AsyncClient, model: Starter, tokens: int, turn: int = 0) -> float:
    """Gives the seconds until the first token."""
    began = time.perf_counter()
    messages = [{"role": "user", "content": f"Write a long story about {turn + 2} bees."}]
    options = {"num_ctx": CONTEXT, "num_predict": tokens, "temperature": 0}
    stream = await client.chat(model.name, messages, stream=True, options=options)
    parts = [(time.perf_counter(), part) async for part in stream]
    (first_at, _), (_, last) = parts[0], parts[-1]
    assert last.eval_count == tokens, "both ways must do the same work"
    return first_at - began


async def _agent(way: Way, model: Starter) -> None:
    async with way.client() as client:
        for turn in range(AGENT_CALLS):
            await asyncio.sleep(AGENT_PAUSE if turn else 0)
            await _call(client, model, AGENT_TOKENS, turn)


async def _behind_a_backlog(way: Way, tokens: int) -> float:
    async with way.client("background") as indexer, way.client() as person:
        backlog = asyncio.gather(*(_call(indexer, MEDIUM, tokens, n) for n in range(BACKLOG)))
        await asyncio.sleep(0.5)
        first_token = await _call(person, MEDIUM, 1, BACKLOG)
        await backlog
    return first_token


def memory() -> None:
    """The estimate of a model's memory, against what Ollama reports once it is loaded. In GB."""
    with real_ollama(LARGE, MEDIUM, SMALL, EMBEDDER, OLLAMA_FLASH_ATTENTION="1") as url:
        cases = [(model, size) for model in (LARGE, MEDIUM, SMALL) for size in (2048, 8192)]
        rows = [asyncio.run(_estimate_and_truth(url, *case)) for case in (*cases, (EMBEDDER, 512))]
    show_table(["MODEL", "CONTEXT", "WEIGHTS + CACHE", "WITH OVERHEAD", "REPORTED"], rows)


async def _estimate_and_truth(url: str, model: Starter, context: int) -> tuple[object, ...]:
    entry = {"id": f"ollama_chat/{model.name}", "api_base": url, "gpu": "g", "context": context}
    config = Config.model_validate({"gpus": {"g": {"vram_gb": 24}}, "models": {"m": entry}})
    fit = await fit_of(config, "m", None, None)
    async with Way(url).client() as client:
        await client.embed(model.name, [], options={"num_ctx": context})
        (size,) = (m.size or 0 for m in (await client.ps()).models if model.name in str(m.model))
    sizes = fit.weights_gb + fit.kv_cache_gb, fit.total_gb, size / GB
    return model.name, context, *(f"{size:.2f}" for size in sizes)
