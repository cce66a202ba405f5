"""Takes a picture of every page, on a whole system. Only the models' words are scripted."""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

import httpx

from benchmarks.chromium import chromium
from shunter.local import agents

from .browser import PHONE, go, say, signed_in
from .coding import BROKEN, TEST, commit, git
from .ollama import Ollama
from .servers import new_folder
from .showcase import EDIT, TASK, Showcase
from .system import ROOT, TOKEN, System

DESKTOP = {"width": 1280, "height": 800}
LOOKS = [("", DESKTOP, "light"), ("-dark", DESKTOP, "dark"), ("-phone", PHONE, "light")]
PAGES = ("chat", "approvals", "running", "models", "tasks", "log", "costs", "keys", "settings")


async def main(out, scratch):
    (app := scratch / "app").mkdir()
    git(app, "init", "--initial-branch=main")
    commit(app, **{"calc.py": BROKEN, "test_calc.py": TEST, "README.md": "# Calculator\n"})
    agents.provide_sandbox(print)

    def agent(text):
        (scratch / "agent").write_text(f"#!/bin/sh\n{text}\n")
        (scratch / "agent").chmod(0o755)
        return {"command": str(scratch / "agent")}

    ollama = await Ollama(new_folder(scratch / "ollama")).start()
    showcase, system = Showcase(ollama, pause=0.25), System(scratch)
    with showcase.model.serve() as url:
        config = showcase.config(app, agent, {"id": "openai/scripted", "api_base": url})
        system.env |= {f"SHUNTER_{key.upper()}": json.dumps(table) for key, table in config.items()}
        try:
            await asyncio.to_thread(system.up)
            token = {"Authorization": f"Bearer {TOKEN}"}
            http = httpx.AsyncClient(
                base_url=system.status["url"], headers=token, trust_env=False, timeout=60
            )
            async with http, chromium() as browser:
                context = await browser.new_context(viewport=DESKTOP, reduced_motion="reduce")
                context.set_default_timeout(45_000)
                page = await signed_in(context, http)
                try:
                    await tour(page, http, showcase, out)
                finally:
                    await page.screenshot(path=out / "last.png", full_page=True)
        finally:
            await asyncio.to_thread(system.close)
            await ollama.stop()


async def tour(page, http, showcase, out):
    home = page.url.removesuffix("/chat")

    async def shoot(name, path=None, everywhere=False):
        if path:
            await page.goto(f"{home}/{path}")
        for look, size, colours in reversed(LOOKS if everywhere else LOOKS[:1]):
            await page.set_viewport_size(size)
            await page.emulate_media(color_scheme=colours)
            height = await page.evaluate("document.documentElement.scrollHeight")
            await page.set_viewport_size(size | {"height": height})
            await page.screenshot(path=out / f"{name}{look}.png")

    for name in PAGES:
        await shoot(f"empty-{name}", name)
    await http.put("/v1/conversations/first", json={"model": "cloud"})
    await page.goto(f"{home}/chat/first")
    await say(page, "What does a mutex do?")
    await page.get_by_text("completed").wait_for()
    await go(page, "New conversation")
    await page.get_by_label("Project").select_option("app")
    await say(page, TASK)
    await page.get_by_text("add() subtracts").wait_for()
    await shoot("coding")
    await page.get_by_role("button", name="Approve", exact=True).wait_for()
    chat = page.url.removeprefix(f"{home}/")
    await shoot("asking", everywhere=True)
    await http.patch("/v1/settings", json={"require_approval": ["code_change"]})
    await http.post("/v1/tasks", json={"text": EDIT, "project": "app", "conversation": "edit"})
    await page.goto(f"{home}/approvals")
    await page.locator(".ask .diff").wait_for()
    await page.get_by_text("Edit…").last.click()
    await shoot("approvals", everywhere=True)
    await page.get_by_role("button", name="Approve", exact=True).first.click()
    await page.get_by_text("It is approved.").wait_for()
    await page.get_by_text("Reject…").click()
    await page.get_by_role("button", name="Reject").click()
    await page.goto(f"{home}/chat/edit")
    await page.get_by_role("button", name="Send as a new message").wait_for()
    await shoot("question", everywhere=True)
    await say(page, "Leave it")
    await page.locator(".not-done").wait_for()
    await shoot("not-done", everywhere=True)
    await page.goto(f"{home}/{chat}")
    await page.get_by_text("completed", exact=True).wait_for()
    await shoot("chat", everywhere=True)
    await go(page, "Details")
    await page.wait_for_url("**/tasks/*")
    await shoot("task", everywhere=True)
    await page.locator("a.call").last.click()
    await page.get_by_text("Attempt 2").wait_for()
    await shoot("part", everywhere=True)

    messages = [{"role": "user", "content": "What is a mutex? " * 900}]
    key = (await http.post("/v1/keys", json={"name": "editor"})).json()["token"]
    for model in ("coder", "chat"):
        body, headers = {"model": model, "messages": messages}, {"Authorization": f"Bearer {key}"}
        await http.post("/v1/chat/completions", json=body, headers=headers)
    await http.put("/v1/gpus/main/leases/training", json={"gb": 4, "name": "training"})
    for priority in ("foreground", "foreground", "background"):
        long = {
            "text": "Explain the history of railway signalling at length.",
            "priority": priority,
        }
        await http.post("/v1/tasks", json=long)
    await page.goto(f"{home}/running")
    await page.get_by_text("is taken").first.wait_for()
    for name in ("running", "models", "tasks", "costs", "keys", "settings", "clients", "log"):
        await shoot(name, name, everywhere=True)
    await page.get_by_role("link", name="act", exact=True).first.click()
    await page.wait_for_url("**/log/*")
    await shoot("attempt", everywhere=True)
    showcase.held.open()
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_role("heading", name="Sign in").wait_for()


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="shunter-screenshots-") as scratch:
        asyncio.run(main(out, Path(scratch)))
    shutil.copy(out / "task.png", ROOT / "docs" / "task.png")
