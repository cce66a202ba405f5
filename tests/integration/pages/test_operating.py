"""What the pages tell an operator, at both widths."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from shunter.testing import Gate, Reply, ScriptedModel, error
from tests.support.access import Bearer, items, key, ok
from tests.support.browser import button, expect, go
from tests.support.card import card as card
from tests.support.ollama import GB
from tests.support.scripts import simple

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("with_ailog")]

CAUSE = "The template has failed at some length, " * 30 + "as no role is called robot."


def chat(stack, text, headers, model="coder"):
    body = {"model": model, "messages": [{"role": "user", "content": text}]}
    return stack.http.post("/v1/chat/completions", json=body, headers=headers)


async def test_the_admin_sees_who_uses_the_gpu_and_loads_its_models(stack, tab, axe, ollama, card):
    ollama.weights = {"coder:30b": 10 * GB}
    ollama.model = ScriptedModel().when("Fail", error(400, CAUSE))
    ollama.model.when("Hold", Reply("Held.", gate=(gate := Gate()))).when(
        "", Reply("Hi.", delay=0.01)
    )
    await stack.serve_models(gpus={"main": {}}, models={"coder": ollama.config("coder:30b")})
    editor, page = await key(stack.http, "acme", name="editor"), await tab()

    await go(page, "Models")
    row = page.locator("#list tbody tr")
    await expect(row).to_contain_text(re.compile(r"coder.*unloaded.*GB.*not called yet", re.S))
    await button(page, "Load coder").click()
    await expect(row.locator(".state")).to_have_text("loaded")
    await ok(chat(stack, "Hi", editor))
    await expect(row).to_contain_text("tokens/s")
    assert await axe(page) == []
    await button(page, "Unload coder").click()
    await expect(row.locator(".state")).to_have_text("unloaded")
    assert not ollama.loaded

    await chat(stack, "Fail", editor)
    await ok(stack.http.put("/v1/gpus/main/leases/l", json={"gb": 4, "name": "training"}))
    card.others = 7 * GB
    held = stack.chat("coder", "Hold", headers=editor)
    await go(page, "Running")
    memory = ("Holds 4 GB for training", "Leases", "Other programs")
    for shown in (*memory, "editor in acme 1 running", "Calls coder"):
        await expect(page.locator("#gpu-main")).to_contain_text(shown)
    assert await axe(page) == []
    gate.open()
    await held

    await go(page, "AI log")
    await page.get_by_label("All clients").check()
    await button(page, "Filter").click()
    await page.get_by_label("Caller").select_option("editor")
    await button(page, "Filter").click()
    await expect(page.locator("tr[id^=item]")).to_contain_text(["editor in acme"] * 3)
    await expect(page.locator("tr[id^=item]")).to_have_count(3)
    await expect(page.get_by_text("as no role is called robot.")).to_be_visible()
    assert await axe(page) == []

    await stack.stop("llm")
    await stack.start("llm")
    await go(page, "Costs")
    await go(page, "Show all clients")
    await expect(page.locator("#used-by-caller tr", has_text="editor")).to_contain_text("3")
    await expect(page.locator("#used-by-model")).to_contain_text("coder")
    await expect(page.locator("#used-by-day")).to_contain_text(f"{datetime.now(UTC):%Y-%m-%d}")
    assert await axe(page) == []


async def test_costs_name_every_task_and_tasks_are_found_by_word_and_day(stack, tab, axe):
    stack.use(simple("Hi."), usd_per_million_input=0, usd_per_million_output=0.9)
    await stack.run()
    texts = ["Über die Bienen", *(f"Question {n}" for n in range(11))]
    ids = [(await stack.task(text, kind="simple_query"))[0].subject for text in texts]
    await stack.rows(ids[-1], 1)
    await ok(stack.http.delete(f"/v1/tasks/{ids[1]}"))
    page = await tab()

    await go(page, "Tasks")
    await expect(page.locator("tbody tr")).to_have_count(11)
    await expect(page.locator("tbody tr").first.locator("time:visible")).to_have_count(1)
    today = datetime.fromisoformat(await page.evaluate("new Date().toLocaleDateString('sv')"))
    await page.get_by_label("Search").fill("über")
    for day, count in ((today - timedelta(2), 0), (today, 1)):
        await page.get_by_label("To", exact=True).fill(f"{day:%Y-%m-%d}")
        async with page.expect_navigation():
            await button(page, "Search").click()
        await expect(page.locator("tbody tr")).to_have_count(count)
    assert await axe(page) == []

    await go(page, "Costs")
    tasks = page.locator("#spent-by-task")
    await tasks.get_by_text("2 more").click()
    await expect(tasks.get_by_role("link")).to_have_count(11)
    for shown in ("Über die Bienen", "A deleted task", "$0.0000009"):
        await expect(tasks).to_contain_text(shown)
    assert await axe(page) == []
    await go(page, "←")
    await expect(page.locator("#budget")).to_have_text("Spent $0.00", use_inner_text=True)


async def test_a_key_is_made_and_revoked_and_each_lands_on_a_page_of_its_own(stack, tab, axe):
    await stack.run(simple("Hi."))
    await ok(stack.http.post("/v1/clients", json={"name": "acme"}))
    page = await tab()
    await go(page, "Keys")
    await go(page, "admin in default")
    await go(page, "acme")
    await expect(page).to_have_url(re.compile("/@acme/keys$"))

    await page.get_by_label("Name").fill("webui")
    await page.get_by_label("read:").uncheck()
    await page.get_by_text("Limits…").click()
    await page.get_by_label("Days until").fill("soon")
    await button(page, "Make the key").click()
    await expect(page.get_by_label("Days until")).to_have_accessible_description(
        "It must be a whole number."
    )
    await page.get_by_label("Days until").fill("30")
    await button(page, "Make the key").click()
    await expect(page.locator("#keys")).to_contain_text("webui submit")
    token = await page.locator("#token pre").inner_text()
    assert await axe(page) == []
    assert await items(stack.http, "/v1/clients", made := Bearer({"id": "", "token": token}))

    await page.get_by_text("Revoke…").click()
    await button(page, "Revoke webui").click()
    await expect(page.locator("#keys")).to_contain_text("webui revoked")
    assert (await stack.http.get("/v1/clients", headers=made)).status_code == 401

    await button(page, "Sign out").click()
    await page.get_by_label("Or paste").fill((await key(stack.http, "acme", "submit")).token)
    await button(page, "Sign in").click()
    await expect(page.locator("main")).to_contain_text("This key is for programs")
    assert await axe(page) == []
