"""The queue by caller, batches and the report, as an operator sees them."""

import json

import pytest

from shunter.testing import Gate, Reply, triage
from tests.support.access import key, ok, submit
from tests.support.browser import assert_sound, button, expect, go, signed_in
from tests.support.stack import refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
async def gate(stack, ollama):
    stack.tune(batch_look=0.1)
    ollama.model.when("", triage("simple_query"), schema="triage")
    ollama.model.when("hold", Reply("Held.", gate=(gate := Gate()))).when("", "Hi.")
    models = {name: ollama.config(name) for name in ("a", "b")}
    stack.configure(gpus={"main": {"vram_gb": 24}}, models=models, tiers={"local_standard": "a"})
    await stack.run()
    return gate


async def test_under_a_flood_each_caller_is_shown_and_can_be_cancelled(stack, browser, axe, gate):
    flooder = await key(stack.http, "acme", name="flood")
    flood = [stack.chat("a", "hold", headers=flooder) for _ in range(40)]
    await until(lambda: gate.held)
    await ok(stack.http.put("/v1/gpus/main/leases/one", json={"gb": 20, "host": "<b>x", "pid": 7}))
    await submit(stack.http, None, "hold", priority="background")
    page = await signed_in(browser, stack.http)
    await go(page, "Running")
    gpu = page.locator("#gpu-main")
    await expect(gpu).to_contain_text("flood in acme 1 running, 39 waiting")
    await expect(gpu).to_contain_text("Wants 20 GB for a program, process 7 on <b>x")
    await expect(page.locator("#open-tasks")).to_contain_text("are in the background queue")
    await assert_sound(page, axe)

    await button(page, "Cancel the lease for a program").click()
    await expect(page.locator("#said")).to_have_text("Cancelled 1 lease.")
    await button(page, "Cancel all its work: flood").click()

    await expect(page.locator("#said")).to_have_text("Cancelled 40 calls.")
    assert {refusal(await call)[0] for call in flood} == {499}


async def test_a_batch_shows_its_progress_and_the_report_its_time(stack, browser, axe, gate):
    said(await stack.chat("b"))
    bodies = [{"model": "a", "messages": [{"role": "user", "content": t}]} for t in ("Hi", "hold")]
    bodies[0]["model"] = "b"
    lines = "\n".join(json.dumps({"custom_id": str(n), "body": b}) for n, b in enumerate(bodies))
    form = {"data": {"purpose": "batch"}, "files": {"file": ("night.jsonl", lines)}}
    file = await ok(stack.http.post("/v1/files", **form))
    new = {"input_file_id": file["id"], "endpoint": "/v1/chat/completions"}
    await ok(stack.http.post("/v1/batches", json=new))
    page = await signed_in(browser, stack.http)
    await go(page, "Running")
    await expect(page.locator("#batches")).to_contain_text("1 of 2 lines.")
    await until(lambda: gate.held)
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download the results so far").click()
    assert json.loads((await (await download.value).path()).read_text())["custom_id"] == "0"
    await button(page, "Cancel the batch night.jsonl").click()
    await expect(page.locator("#batches")).to_contain_text("cancelled")

    await go(page, "GPU report")

    await expect(page.locator("#busy-main li")).to_have_count(2)
    await expect(page.locator("#waits-main")).to_contain_text("3 calls")
    await assert_sound(page, axe)
    await go(page, "365 days")
    await expect(page.locator("#days-main rect")).to_have_count(2)
