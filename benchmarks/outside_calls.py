"""What a call through the model endpoints costs: beside LiteLLM's proxy, and in storage."""

import asyncio
import json
import os
import statistics
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import aiohttp
import asyncpg
import nats
import uvloop

from shunter.bus import subjects
from shunter.cli.output import show_table
from shunter.client import Client
from shunter.local.folder import Folder, Running
from shunter.local.supervisor import Program, Supervisor, answers
from shunter_schemas import Json

from .against_peers import environment
from .harness import free_port, http_model, say, shunter
from .instant_server import instant_server
from .reference import ailog_caught_up, cpu_seconds

AT_ONCE, ROUNDS, SECONDS = 16, 3, 5
_CODE = "".join(
    file.read_text() for file in sorted(Path(sysconfig.get_path("stdlib"), "asyncio").glob("*.py"))
)
_NUMBERS = count()


def _chat(size: int, model: str = "scripted") -> tuple[str, Json]:
    """Each is another, so that nothing is saved by storing a text once."""
    messages = [{"role": "user", "content": f"{next(_NUMBERS)} {_CODE[:size]}"}]
    return "chat/completions", {"model": model, "messages": messages, "stream": True}


_WORKLOADS: dict[str, Callable[[], tuple[str, Json]]] = {
    "A streamed chat of 2 KB": lambda: _chat(2000),
    "One of 200 KB": lambda: _chat(200_000),
    "An embedding": lambda: ("embeddings", {"model": "scripted", "input": _CODE[:1500]}),
    "2 KB, translated for Ollama": lambda: _chat(2000, "on-ollama"),
}


def queued_models(api_base: str) -> str:
    """A config in which each model's calls go through a GPU's queue."""
    return f"""{http_model(api_base)}gpu = "card"
slots = {AT_ONCE}
[models.on-ollama]
id = "ollama/m"
api_base = "{api_base.removesuffix("/v1")}"
gpu = "other"
slots = {AT_ONCE}
[gpus.card]
vram_gb = 24
[gpus.other]
vram_gb = 24
"""


def proxy() -> None:
    """Calls a second through a GPU's queue with a key, beside LiteLLM's proxy with one worker."""
    python, rows = environment("proxy"), []
    with (
        instant_server(free_port()) as url,
        shunter(queued_models(url)) as running,
        _litellm(python.with_name("litellm"), url) as other,
    ):
        with Client(str(running.status.url), running.defaults["admin_token"]) as client:
            key = client.add_key("indexer").token
        for name in _WORKLOADS:
            before = cpu_seconds(running)
            rounds = [uvloop.run(_round(running, key, other, name)) for _ in range(ROUNDS + 1)]
            ours, theirs = (statistics.median(r[n] for r in rounds[1:]) for n in (0, 1))
            spent = {k: v - before[k] for k, v in cpu_seconds(running).items()}
            cpu = (spent[k] * 1000 / sum(r[2] for r in rounds) for k in _BUSY)
            figures = (ours, theirs, ours / theirs, *cpu)
            rows.append((name, *(f"{figure:.1f}" for figure in figures)))
    show_table(["", "SHUNTER", "LITELLM", "RATIO", *(f"MS: {name}" for name in _BUSY)], rows)


_BUSY = ("gateway", "llm", "ailog", "nats", "postgres")


async def _round(running: Running, key: str, other: str, workload: str) -> tuple[float, float, int]:
    """Shunter's clock stops when its AI log has the calls."""
    began = time.perf_counter()
    ours = await _calls(f"{running.status.url}/v1", key, workload)
    async with await nats.connect(str(running.status.nats_url)) as nc:
        await ailog_caught_up(nc)
    middle = time.perf_counter()
    theirs = await _calls(other, "sk-a-dummy-key", workload)
    return ours / (middle - began), theirs / (time.perf_counter() - middle), ours


async def _calls(base: str, token: str, workload: str) -> int:
    end = time.perf_counter() + SECONDS

    async def caller() -> int:
        made = 0
        while time.perf_counter() < end:
            await _call(http, base, *_WORKLOADS[workload]())
            made += 1
        return made

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as http:
        return sum(await asyncio.gather(*(caller() for _ in range(AT_ONCE))))


async def _call(http: aiohttp.ClientSession, base: str, path: str, body: Json) -> None:
    async with http.post(f"{base}/{path}", json=body) as response:
        reply = await response.read()
    assert b"[DONE]" in reply or b'"embedding"' in reply, reply


@contextmanager
def _litellm(program: Path, api_base: str) -> Iterator[str]:
    """With no database, so it logs nothing."""
    served = {"model": "openai/m", "api_base": api_base, "api_key": "none"}
    on_ollama = {"model": "ollama_chat/m", "api_base": api_base.removesuffix("/v1")}
    models = {"scripted": served, "on-ollama": on_ollama}
    config = {"model_list": [{"model_name": k, "litellm_params": v} for k, v in models.items()]}
    file = (folder := Folder()).write("litellm.yaml", json.dumps(config))
    base = f"http://127.0.0.1:{(port := free_port())}"
    argv: list[str | Path] = [program, "--config", file, "--host", "127.0.0.1", "--port", str(port)]
    env = {name: os.environ[name] for name in ("PATH", "HOME")}
    env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": "sk-a-dummy-key"}
    env |= {"LITELLM_TELEMETRY": "False", "LITELLM_LOG": "ERROR"}
    with Supervisor(folder.logs, say) as supervisor:
        ready = lambda: answers(f"{base}/health/liveliness")  # noqa: E731
        (child,) = supervisor.start([Program("litellm", argv, ready, env)])
        assert child.wait_until_ready(180), child.last_words()
        yield f"{base}/v1"


def storage() -> None:
    """The room that a coding agent's 30 calls take, against their distinct text."""
    with instant_server(free_port()) as url, shunter(http_model(url)) as running:
        distinct, in_log, in_database = asyncio.run(_agents_calls(running))
    sizes = (("Distinct text", distinct), ("In the log", in_log), ("In PostgreSQL", in_database))
    show_table(["", "KB", "RATIO"], ((k, n // 1000, f"{n / distinct:.1f}") for k, n in sizes))


async def _agents_calls(running: Running) -> tuple[int, int, int]:
    texts = [_CODE[:10_000], _CODE[10_000:170_000]]
    texts += [_CODE[start : start + 2000] for start in range(200_000, 260_000, 2000)]
    messages = [{"role": "system", "content": texts[0]}, {"role": "user", "content": texts[1]}]
    headers = {"Authorization": f"Bearer {running.defaults['admin_token']}"}
    database = await asyncpg.connect(running.status.postgres_url)
    size = "SELECT pg_database_size(current_database())"
    before = await database.fetchval(size)
    async with aiohttp.ClientSession(headers=headers) as http:
        for text in texts[2:]:
            messages += [{"role": "assistant", "content": "ok"}, {"role": "user", "content": text}]
            body = {"model": "scripted", "messages": messages, "stream": True}
            await _call(http, f"{running.status.url}/v1", "chat/completions", body)
    async with await nats.connect(str(running.status.nats_url)) as nc:
        await ailog_caught_up(nc)
        in_log = (await nc.jetstream().stream_info(subjects.LOG)).state.bytes
    in_database = await database.fetchval(size) - before
    await database.close()
    return sum(map(len, texts)), in_log, in_database
