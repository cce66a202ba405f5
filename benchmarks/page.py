"""How long a browser takes to open a very long task."""

import asyncio
import statistics
import time

from playwright.async_api import Page

from shunter.cli.output import show_table
from shunter.client import Client
from shunter.testing import REFERENCE_TASK, Prompt, Reply, ScriptedModel, call, goals, triage

from .chromium import chromium
from .harness import PROJECT, client_of, shunter

GOALS, STEPS, ROUNDS = 20, 28, 5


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
        tasks = {
            length: [
                client.run(f"{length}. {REFERENCE_TASK}", project="app").id for _ in range(ROUNDS)
            ]
            for length in ("Short", "Long")
        }
        rows = asyncio.run(_measure(client, tasks))
    show_table(["TASK", "EVENTS", "MB", "FIRST OPEN MS", "AGAIN MS", "FIRST / SHORT'S"], rows)


async def _measure(client: Client, tasks: dict[str, list[str]]) -> list[tuple[object, ...]]:
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(client.sign_in_link())
        home = page.url.removesuffix("/chat")
        times: dict[str, list[tuple[float, float]]] = {length: [] for length in tasks}
        for round in range(ROUNDS):
            for length, ids in tasks.items():
                url = f"{home}/tasks/{ids[round]}"
                times[length].append((await _open(page, url), await _open(page, url)))
    rows: list[tuple[object, ...]] = []
    short = statistics.median(first for first, _ in times["Short"])
    for length, ids in tasks.items():
        sizes = [len(event.model_dump_json()) for _, event in client.history(ids[0])]
        first, again = map(statistics.median, zip(*times[length], strict=True))
        figures = f"{sum(sizes) / 1e6:.1f}", f"{first:.0f}", f"{again:.0f}", f"{first / short:.1f}"
        rows.append((length, len(sizes), *figures))
    return rows


async def _open(page: Page, url: str) -> float:
    await page.goto("about:blank")
    began = time.perf_counter()
    await page.goto(url)
    await page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    milliseconds = (time.perf_counter() - began) * 1000
    assert await page.locator(".waterfall .goal.depth-1").count()
    return milliseconds
