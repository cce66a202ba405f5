"""This checkout beside the first release: a start, idle memory, and the delay of a first token."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path

import aiohttp

from shunter.base.paths import cache_dir
from shunter.cli.output import show_table

from .harness import ROOT, free_port, http_model, scratch
from .instant_server import NEVER_ENDING, instant_server
from .load import seconds_to_first_token
from .start import SHUNTER, start_and_idle

COMMIT = "1f65385"
ROUNDS, CALLS = 3, 101


def run() -> None:
    """A warm `up`, idle memory, and the time added before a first token, against the release."""
    programs = SHUNTER, checked_out()
    with instant_server(free_port()) as url, ExitStack() as homes:
        config = f'{http_model(url)}gpu = "card"\nslots = 2\n[gpus.card]\nvram_gb = 24\n'
        envs = [homes.enter_context(_home(config)) for _ in programs]
        both = [*zip(programs, envs, strict=True)]
        starts = [[start_and_idle(*each) for each in both] for _ in range(ROUNDS + 1)][1:]
        systems = [homes.enter_context(_up(*each)) for each in both]
        idle = asyncio.run(_added(url, systems))
        busy = asyncio.run(_added_beside_a_call(url, systems))

    def median(figure: int) -> list[float]:
        return [statistics.median(round[side][figure] for round in starts) for side in (0, 1)]

    figures = {
        "A warm `up`, seconds": median(0),
        "Idle, own processes: PSS in MB": median(2),
        "Idle, with the servers: PSS in MB": median(3),
        "Added before a first token on an idle GPU, ms": idle,
        "… while another call runs on it": busy,
    }
    rows = (
        (k, f"{new:.1f}", f"{old:.1f}", f"{new / old:.2f}") for k, (new, old) in figures.items()
    )
    show_table(["", "THIS CHECKOUT", COMMIT.upper(), "RATIO"], rows)


def checked_out(commit: str = COMMIT) -> Path:
    """Gives its `shunter` command."""
    (folder := cache_dir() / f"release-{commit}").mkdir(parents=True, exist_ok=True)
    files = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "x", "-C", folder], input=files.stdout, check=True)
    subprocess.run([sys.executable, folder / "scripts" / "setup", "run"], check=True)
    return folder / ".venv" / "bin" / "shunter"


@contextmanager
def _home(config: str) -> Iterator[dict[str, str]]:
    with scratch(config):
        yield dict(os.environ)


@contextmanager
def _up(program: Path, env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Gives its `api_base` and its token."""
    with subprocess.Popen([program, "up"], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            assert "Shunter is up" in process.stderr.readline()
            record = json.loads(Path(env["SHUNTER_DATA_DIR"], "system.json").read_text())
            token = Path(env["SHUNTER_DATA_DIR"], "admin-token").read_text()
            yield f"{record['status']['url']}/v1", token
        finally:
            process.terminate()
            process.communicate()


async def _added_beside_a_call(server: str, systems: list[tuple[str, str]]) -> list[float]:
    messages = [{"role": "user", "content": NEVER_ENDING}]
    body = {"model": "scripted", "messages": messages, "stream": True}
    async with aiohttp.ClientSession() as http, AsyncExitStack() as running:
        for base, token in systems:
            headers = {"Authorization": f"Bearer {token}"}
            call = http.post(f"{base}/chat/completions", json=body, headers=headers)
            await (await running.enter_async_context(call)).content.readline()
        return await _added(server, systems)


async def _added(server: str, systems: list[tuple[str, str]]) -> list[float]:
    """How much later each system's median first token comes than the server's, in milliseconds."""
    ways = [(server, ""), *systems]
    times: list[list[float]] = [[] for _ in ways]
    async with aiohttp.ClientSession() as http:
        for _ in range(CALLS):
            for own, (base, token) in zip(times, ways, strict=True):
                await asyncio.sleep(0.1)
                http.headers["Authorization"] = f"Bearer {token}"
                own.append(
                    await seconds_to_first_token(http, f"{base}/chat/completions", "scripted")
                )
    direct, *through = (statistics.median(each) * 1000 for each in times)
    return [each - direct for each in through]
