"""Shunter beside LangGraph and DBOS, on one machine and one PostgreSQL, in interleaved rounds."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import asyncpg
import nats
import psutil

from shunter.base.paths import cache_dir
from shunter.cli.output import show_table
from shunter.config.secrets import for_downloads
from shunter.local.folder import Running
from shunter.testing import REFERENCE_TASK

from .harness import PROJECT, ROOT, http_model, shunter
from .reference import AT_ONCE, IN_PROCESS, MODEL, run_tasks

ROUNDS, TASKS, ALONE = 3, 96, 8

Run = Callable[[int, int], float]
"""Runs so many tasks, so many at once, and gives the seconds."""


def run() -> None:
    """The reference task on Shunter, LangGraph and DBOS."""
    python = environment("peers")
    with MODEL.serve() as url:
        for title, config, model in (
            ("IN PROCESS", IN_PROCESS, ""),
            ("OVER HTTP", http_model(url), url),
        ):
            with shunter(PROJECT + config) as running, ExitStack() as peers:
                runs: dict[str, Run] = {"Shunter": partial(_on_shunter, running)}
                for name in ("LangGraph", "DBOS"):
                    runs[name] = peers.enter_context(_peer(python, name.lower(), running, model))
                _compare(title, runs)


def _compare(title: str, runs: dict[str, Run]) -> None:
    rounds: dict[str, list[tuple[float, float, float]]] = {name: [] for name in runs}
    for each in runs.values():
        each(AT_ONCE, AT_ONCE)  # Warms every path.
    for _ in range(ROUNDS):
        for name, each in runs.items():
            before = _busy_seconds()
            rate = TASKS / each(TASKS, AT_ONCE)
            cpu = (_busy_seconds() - before) * 1000 / TASKS
            rounds[name].append((rate, cpu, each(ALONE, 1) * 1000 / ALONE))
    medians = {name: [*map(statistics.median, zip(*r, strict=True))] for name, r in rounds.items()}
    rows = (
        (name, f"{rate:.1f}", f"{medians['Shunter'][0] / rate:.2f}", f"{cpu:.0f}", f"{alone:.0f}")
        for name, (rate, cpu, alone) in medians.items()
    )
    show_table([f"MODEL {title}", "TASKS/S", "SHUNTER / IT", "CPU MS A TASK", "ALONE MS"], rows)
    print(flush=True)


def _busy_seconds() -> float:
    """Of the whole machine, so that servers count too."""
    spent = psutil.cpu_times()
    return spent.user + spent.system + spent.softirq


def _on_shunter(running: Running, count: int, at_once: int) -> float:
    async def timed() -> float:
        async with await nats.connect(str(running.status.nats_url)) as nc:
            began = time.perf_counter()
            await run_tasks(nc, count, at_once)
            return time.perf_counter() - began

    return asyncio.run(timed())


def environment(name: str) -> Path:
    """The Python of an environment that has the lock of this name."""
    folder, uv = cache_dir() / name, Path(sys.executable).with_name("uv")
    env = for_downloads("UV_")
    subprocess.run([uv, "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
    lock = ROOT / "requirements" / f"{name}.txt"
    sync: list[str | Path] = [uv, "pip", "sync", "-q", "--compile-bytecode", "-p", folder, lock]
    subprocess.run(sync, env=env, check=True)
    return folder / "bin" / "python"


@contextmanager
def _peer(python: Path, name: str, running: Running, model_url: str) -> Iterator[Run]:
    async def new_database() -> str:
        admin = await asyncpg.connect(running.status.postgres_url)
        await admin.execute(f"CREATE DATABASE {name}")
        await admin.close()
        return str(running.status.postgres_url).removesuffix("postgres") + name

    def tasks(count: int, at_once: int) -> float:
        assert process.stdin
        assert process.stdout
        print(count, at_once, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    with tempfile.TemporaryDirectory() as home:
        env = {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "LANGSMITH_TRACING": "false",
            "TASK_TEXT": REFERENCE_TASK,
            "AT_ONCE": str(AT_ONCE),
            "POSTGRES_URL": asyncio.run(new_database()),
            "MODEL_URL": model_url,
        }
        command: list[str | Path] = [python, "-m", f"benchmarks.peers.on_{name}"]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, cwd=home, env=env, stdin=pipe, stdout=pipe, text=True
        ) as process:
            yield tasks
