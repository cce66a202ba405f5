"""How the system holds up: its delay when idle, more replicas, many readers, and much data."""

import asyncio
import json
import re
import statistics
import time
import uuid
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from itertools import accumulate

import aiohttp
import nats
import psutil
import uvloop
from aiohttp import web
from yarl import URL

from shunter.bus import subjects
from shunter.cli.output import show_table
from shunter.local import WORKERS
from shunter.local.folder import Running
from shunter.testing import Reply, ScriptedModel, call, triage

from .harness import Replicas, http_model, shunter
from .reference import run_tasks

TOOL_SECONDS, SLOTS = 2, 4
READERS, WORDS = 1000, 30
MODEL = (
    ScriptedModel()
    .when("slow", triage("direct_command"), schema="triage")
    .when("", triage("simple_query"), schema="triage")
    .when(lambda prompt: prompt.tools and not prompt.tool_results, call("http__slow"))
    .when("at length", Reply(["word "] * WORDS, delay=0.2))
    .when("", "Hello.")
)
_FRAME = re.compile(rb'id: (\d+)\nevent: .*\ndata: .*?"time":"([^"]+)".*\n\n')
_IN_PROCESS = f'[models.scripted]\nid = "python/{__name__}:MODEL"\n'


@asynccontextmanager
async def _http(running: Running) -> AsyncIterator[aiohttp.ClientSession]:
    token = {"Authorization": f"Bearer {running.defaults['admin_token']}"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        running.status.url, connector=connector, headers=token
    ) as http:
        yield http


def first_token() -> None:
    """The time that an idle system adds before a model call's first token."""

    async def measure(running: Running, url: str) -> list[tuple[str, float]]:
        times: dict[str, list[float]] = {}
        async with _http(running) as http, aiohttp.ClientSession() as direct:
            for _ in range(101):
                for name, session, where, model in (
                    ("The model server itself", direct, f"{url}/chat/completions", "scripted"),
                    ("Through Shunter", http, "/v1/chat/completions", "scripted"),
                    ("… and its GPU queue", http, "/v1/chat/completions", "queued"),
                ):
                    await asyncio.sleep(0.1)
                    times.setdefault(name, []).append(
                        await seconds_to_first_token(session, where, model)
                    )
        return [(name, statistics.median(each) * 1000) for name, each in times.items()]

    with MODEL.serve() as url:
        queued = f'[models.queued]\nid = "openai/queued"\napi_base = "{url}"\ngpu = "card"\n'
        with shunter(f"{http_model(url)}{queued}[gpus.card]\nvram_gb = 24") as running:
            found = asyncio.run(measure(running, url))
    rows = ((name, f"{ms:.1f}", f"{ms - found[0][1]:.1f}") for name, ms in found)
    show_table(["", "MEDIAN MS", "ADDED"], rows)


async def seconds_to_first_token(http: aiohttp.ClientSession, url: str, model: str) -> float:
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    began = time.perf_counter()
    async with http.post(url, json=body) as response:
        while b'"He' not in (line := await response.content.readline()):
            assert line
        seconds = time.perf_counter() - began
        await response.read()
    return seconds


def replicas() -> None:
    """Four executors against one, when a slow tool fills their slots."""

    async def slow(request: web.Request) -> web.Response:
        await asyncio.sleep(TOOL_SECONDS)
        return web.Response(text="Done.")

    async def rate(running: Running, executors: int) -> float:
        async with await nats.connect(str(running.status.nats_url)) as nc:
            await run_tasks(nc, SLOTS * executors, 64, text="slow")
            count, began = 12 * SLOTS * executors, time.perf_counter()
            await run_tasks(nc, count, 2 * SLOTS * executors, text="slow")
            return count / (time.perf_counter() - began)

    async def measure() -> tuple[float, float]:
        (tools := web.Application()).add_routes([web.get("/", slow)])
        await (runner := web.AppRunner(tools)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
        tool = {"slow": {"description": "Takes its time.", "method": "GET", "url": url}}
        config = f"concurrency = {SLOTS}\n{_IN_PROCESS}"
        with shunter(config, http_tools=tool) as running, Replicas(running) as more:
            one = await rate(running, 1)
            more.add(*["executor"] * 3)
            four = await rate(running, 4)
        await runner.cleanup()
        return one, four

    one, four = asyncio.run(measure())
    rows = [(1, f"{one:.2f}", "1.00"), (4, f"{four:.2f}", f"{four / one:.2f}")]
    show_table(["EXECUTORS", "TASKS/S", "AGAINST ONE"], rows)


class _Reader(asyncio.Protocol):
    """Only notes what arrives when, as it shares the gateway's cores."""

    def __init__(self) -> None:
        self.pieces: list[tuple[float, bytes]] = []

    def data_received(self, data: bytes) -> None:
        self.pieces.append((time.time(), data))

    def events(self) -> Iterator[tuple[bytes, float]]:
        """The id of each, and the seconds from its making until all of it had arrived."""
        ends = [*accumulate(len(data) for _, data in self.pieces)]
        for found in _FRAME.finditer(b"".join(data for _, data in self.pieces)):
            arrived, _ = self.pieces[bisect_left(ends, found.end())]
            yield found[1], arrived - datetime.fromisoformat(found[2].decode()).timestamp()


def readers() -> None:
    """1,000 SSE readers of one gateway, who all get every event of five streamed answers."""

    async def measure(running: Running) -> list[_Reader]:
        async def answer() -> None:
            body = {"text": "Answer at length.", "task_id": (id := uuid.uuid4().hex)}
            (await http.post("/v1/tasks", json=body)).raise_for_status()
            await (await http.get(f"/v1/tasks/{id}/events")).read()

        async with _http(running) as http:
            await answer()
            key = await (await http.post("/v1/keys", json={"name": "reader"})).json()
            request = f"GET /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key['token']}"
            connect, url = (
                asyncio.get_running_loop().create_connection,
                URL(str(running.status.url)),
            )
            streams = []
            for _ in range(READERS):
                streams.append(await connect(_Reader, str(url.host), url.port or 0))
                streams[-1][0].write(f"{request}\r\n\r\n".encode())
                while not streams[-1][1].pieces:  # noqa: ASYNC110
                    await asyncio.sleep(0.002)
            for _ in range(5):
                await answer()
            await asyncio.sleep(2)
        for transport, _ in streams:
            transport.close()
        return [reader for _, reader in streams]

    with shunter(_IN_PROCESS) as running:
        heard = [[*reader.events()] for reader in uvloop.run(measure(running))]
    seen = [[id for id, _ in events] for events in heard]
    delays = [delay for events in heard for _, delay in events]
    whole = [str(seq).encode() for seq in range(int(seen[0][0]), int(seen[0][-1]) + 1)]
    cuts = statistics.quantiles(delays, n=100)
    figures = (f"{seconds * 1000:.0f}" for seconds in (cuts[49], cuts[98], max(delays)))
    row = (len(seen), len(whole), sum(each != whole for each in seen), *figures)
    show_table(
        ["READERS", "EVENTS EACH", "WHO MISSED ANY", "MEDIAN MS", "99% MS", "MOST MS"], [row]
    )


def growth() -> None:
    """The time of a task and the workers' memory, with ten times the backlog and stored tasks."""

    async def drain(running: Running, count: int) -> tuple[float, int]:
        """All are published at once."""
        workers = [psutil.Process(p.pid) for p in running.status.processes if p.name in WORKERS]
        async with await nats.connect(str(running.status.nats_url)) as nc:
            done = await nc.subscribe(subjects.events(type="task.completed"), pending_msgs_limit=0)
            began, most = time.perf_counter(), 0
            for _ in range(count):
                await nc.publish(subjects.submit("default"), json.dumps({"text": "Hi"}).encode())
            while done.delivered < count:
                most = max(most, sum(worker.memory_info().rss for worker in workers))
                await asyncio.sleep(0.05)
            await run_tasks(nc, 0, 1)
            return (time.perf_counter() - began) * 1000 / count, most // 2**20

    rows, stored = [], 300
    with shunter(_IN_PROCESS) as running:
        asyncio.run(drain(running, stored))
        found = []
        for count in (300, 3000, 300):
            found.append(asyncio.run(drain(running, count)))
            (ms, megabytes), first = found[-1], found[0][0]
            rows.append((stored, count, f"{ms:.1f}", f"{ms / first:.2f}", megabytes))
            stored += count
    show_table(["STORED", "BACKLOG", "MS A TASK", "AGAINST THE FIRST", "WORKERS' MB"], rows)
