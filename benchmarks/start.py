"""How soon things happen: a takeover after a crash, a start, and the command line's first word."""

import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from shunter.cli.output import show_table
from shunter.testing import REFERENCE_TASK, reference_model

from .harness import PROJECT, client_of, http_model, scratch, shunter

SHUNTER = Path(sys.executable).with_name("shunter")


def takeover() -> None:
    """From `kill -9` of a worker that holds a task's message until that task has completed."""
    rows = []
    with reference_model().serve() as url, shunter(PROJECT + http_model(url)) as running:
        client = client_of(running)
        for name in ("triage", "planner", "executor", "llm"):
            client.run(REFERENCE_TASK, project="app")
            pid = next(process.pid for process in running.status.processes if process.name == name)
            os.kill(pid, signal.SIGSTOP)  # Frozen, it is still handed the next message.
            id = client.submit(REFERENCE_TASK, project="app")
            time.sleep(0.5)
            os.kill(pid, signal.SIGKILL)
            killed = time.perf_counter()
            state = client.wait(id).state
            rows.append((name, state, f"{time.perf_counter() - killed:.1f}"))
    show_table(["KILLED", "TASK", "SECONDS"], rows)


def up() -> None:
    """A warm `shunter up`, and the memory of the idle system."""
    rows = []
    for name, model in (
        ("A server of your own", http_model("http://127.0.0.1:1/v1")),
        ("A cloud provider", http_model("https://127.0.0.1:1/v1")),
    ):
        with scratch(model):
            starts = [start_and_idle() for _ in range(4)][1:]  # The first makes the database.
        rows.append(
            (name, *(f"{statistics.median(each):.0f}" for each in zip(*starts, strict=True)))
        )
    show_table(
        ["MODEL", "UP S", "OWN PROCESSES, RSS MB", "PSS MB", "WITH THE SERVERS, PSS MB"], rows
    )


def start_and_idle(program: Path = SHUNTER, env: dict[str, str] | None = None) -> tuple[float, ...]:
    began = time.perf_counter()
    with subprocess.Popen([program, "up"], env=env, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        assert "Shunter is up" in process.stderr.readline()
        seconds, supervisor = time.perf_counter() - began, psutil.Process(process.pid)
        time.sleep(2)
        every = {
            p: p.memory_full_info() for p in (supervisor, *supervisor.children(recursive=True))
        }
        own = [memory for p, memory in every.items() if p.exe() == supervisor.exe()]
        process.terminate()
        process.communicate()
    sizes = sum(m.rss for m in own), sum(m.pss for m in own), sum(m.pss for m in every.values())
    return seconds, *(size / 2**20 for size in sizes)


def help_time() -> None:
    """`shunter --help`, beside a Python that does nothing."""

    def median_ms(*command: str | Path) -> str:
        times = []
        for _ in range(11):
            began = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
        return f"{statistics.median(times) * 1000:.0f}"

    rows = [
        ("shunter --help", median_ms(SHUNTER, "--help")),
        ("python -c pass", median_ms(sys.executable, "-c", "pass")),
    ]
    show_table(["COMMAND", "MEDIAN MS"], rows)
