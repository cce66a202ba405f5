"""How soon things happen: a takeover after a crash, and the command line's first word."""

import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from shunter.cli.output import show_table
from shunter.testing import REFERENCE_TASK, reference_model

from .harness import PROJECT, client_of, http_model, shunter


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
        ("shunter --help", median_ms(Path(sys.executable).with_name("shunter"), "--help")),
        ("python -c pass", median_ms(sys.executable, "-c", "pass")),
    ]
    show_table(["COMMAND", "MEDIAN MS"], rows)
