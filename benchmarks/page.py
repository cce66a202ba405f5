"""How long a browser takes to open a very long task."""

import asyncio
import statistics
import time

import psutil
from playwright.async_api import Page

from shunter.cli.output import show_table
from shunter.client import Client
from shunter.testing import REFERENCE_TASK, Prompt, Reply, ScriptedModel, call, goals, triage

from .chromium import chromium
from .harness import PROJECT, client_of, shunter

GOALS, STEPS, ROUNDS = 21, 28, 3


def _step(prompt: Prompt) -> Reply | str:
    done = len(prompt.tool_results)
    return call("search_files", query=f"bee {done}") if done < STEPS else "Nothing was found."


MODEL = (
    ScriptedModel()
    .when("", triage("complex_task"), schema="triage")
    .when("Long", goals(**{f"g{n}": [] for n in range(GOALS)}), schema="decompose")
    .when("", goals(a=[]), schema="decompose")
    .when("", {"steps": ["Search", "Report"]}, schema="plan")
    .when(lambda prompt: prompt.tools and "Long" in prompt.text, _step)
    .when("", "The survey is complete.")
)
_CONFIG = f"""{PROJECT}
[models.scripted]
id = "python/{__name__}:MODEL"
[settings]
max_goals = {GOALS}
history_messages = 100
"""


def run() -> None:
    """A task of 5,000 events in Chromium, from the click until its waterfall is drawn."""
    with shunter(_CONFIG) as running, client_of(running) as client:
        tasks: dict[str, list[str]] = {"Long": [], "Short": []}
        for length in [*tasks] * ROUNDS:
            tasks[length].append(client.run(f"{length}. {REFERENCE_TASK}", project="app").id)
        first = asyncio.run(_medians(client, tasks))
        gateway = next(each for each in running.status.processes if each.name == "gateway")
        (process := psutil.Process(gateway.pid)).terminate()
        process.wait()
        cold = asyncio.run(_medians(client, tasks))

        rows = []
        for length, ids in tasks.items():
            sizes = [len(event.model_dump_json()) for _, event in client.history(ids[0])]
            figures = f"{sum(sizes) / 1e6:.1f}", f"{first[length]:.0f}", f"{cold[length]:.0f}"
            rows.append((length, len(sizes), *figures))
    ratios = (f"{each['Long'] / each['Short']:.1f}" for each in (first, cold))
    header = ["TASK", "EVENTS", "MB", "FIRST OPEN MS", "… ON A GATEWAY STARTED SINCE"]
    show_table(header, [*rows, ("Long / short", None, None, *ratios)])


async def _medians(client: Client, tasks: dict[str, list[str]]) -> dict[str, float]:
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(client.sign_in_link())
        home = page.url.removesuffix("/chat")
        times: dict[str, list[float]] = {length: [] for length in tasks}
        for round in range(ROUNDS):
            for length, ids in tasks.items():
                times[length].append(await _open(page, f"{home}/tasks/{ids[round]}"))
    return {length: statistics.median(each) for length, each in times.items()}


async def _open(page: Page, url: str) -> float:
    await page.goto(url.rpartition("/")[0])
    began = time.perf_counter()
    await page.goto(url)
    await page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    milliseconds = (time.perf_counter() - began) * 1000
    assert await page.locator(".waterfall .goal.depth-1").count()
    return milliseconds
