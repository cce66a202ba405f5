"""What the loop costs: the reference task on a model that answers at once."""

import asyncio
import json
import statistics
import time
import uuid

import asyncpg
import nats
import psutil
from nats.aio.client import Client

from shunter.bus import subjects
from shunter.cli.output import show_table
from shunter.local.folder import Running
from shunter.testing import REFERENCE_TASK, reference_model

from .harness import PROJECT, http_model, shunter

MODEL = reference_model()
IN_PROCESS = f'[models.scripted]\nid = "python/{__name__}:MODEL"\n'
AT_ONCE = 32
TASKS = 256


def run() -> None:
    """The reference task's throughput, and the CPU that each process spends on it."""
    with shunter(PROJECT + IN_PROCESS) as running:
        in_process = asyncio.run(_measure(running))
    with MODEL.serve() as url, shunter(PROJECT + http_model(url)) as running:
        over_http = asyncio.run(_measure(running))
    rows = ((name, f"{in_process[name]:.1f}", f"{over_http[name]:.1f}") for name in in_process)
    show_table(["", "MODEL IN PROCESS", "MODEL OVER HTTP"], rows)


async def _measure(running: Running) -> dict[str, float]:
    async with await nats.connect(str(running.status.nats_url)) as nc:
        await run_tasks(nc, AT_ONCE, AT_ONCE)  # Warms every path.
        alone = await run_tasks(nc, 20, 1)

        stored, spent, began = await _stored(nc, running), cpu_seconds(running), time.perf_counter()
        await run_tasks(nc, TASKS, AT_ONCE)
        seconds = time.perf_counter() - began
        cpu = {
            name: (now - spent[name]) * 1000 / TASKS for name, now in cpu_seconds(running).items()
        }
        return {
            f"Tasks a second, {AT_ONCE} at once": TASKS / seconds,
            "One task alone, median ms": statistics.median(alone) * 1000,
            **{
                name: (n - stored[name]) / TASKS for name, n in (await _stored(nc, running)).items()
            },
            **{f"CPU ms a task: {name}": ms for name, ms in cpu.items()},
            "CPU ms a task: all": sum(cpu.values()),
        }


async def run_tasks(nc: Client, count: int, at_once: int, text: str | None = None) -> list[float]:
    """Run tasks from the bus until the AI log has them too, and give the seconds of each."""
    slots = asyncio.Semaphore(at_once)

    async def one() -> float:
        async with slots:
            id, began = uuid.uuid4().hex, time.perf_counter()
            done = await nc.subscribe(subjects.events("*", id, type="task.completed"), max_msgs=1)
            asked = {"text": text} if text else {"text": REFERENCE_TASK, "project": "app"}
            body = asked | {"task_id": id}
            await nc.publish(subjects.submit("default"), json.dumps(body).encode())
            await done.next_msg(timeout=120)
            return time.perf_counter() - began

    seconds = await asyncio.gather(*(one() for _ in range(count)))
    await ailog_caught_up(nc)
    return seconds


async def ailog_caught_up(nc: Client) -> None:
    while True:
        ailog = await nc.jetstream().consumer_info(subjects.LOG, "ailog")
        if not (ailog.num_pending or ailog.num_ack_pending):
            return
        await asyncio.sleep(0.02)


async def _stored(nc: Client, running: Running) -> dict[str, float]:
    log = (await nc.jetstream().stream_info(subjects.LOG)).state
    database = await asyncpg.connect(running.status.postgres_url)
    size = await database.fetchval("SELECT pg_database_size(current_database())")
    await database.close()
    return {
        "Events a task": log.last_seq,
        "KB a task in the log": log.bytes / 1024,
        "KB a task in PostgreSQL": size / 1024,
    }


def cpu_seconds(running: Running) -> dict[str, float]:
    def seconds(process: psutil.Process) -> float:
        return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))

    return {p.name: seconds(psutil.Process(p.pid)) for p in running.status.processes}
