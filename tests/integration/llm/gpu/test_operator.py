"""An operator cancels work on a GPU, and reads what its queue has done."""

import asyncio
from datetime import UTC, datetime, timedelta

import openai
import pytest

from shunter.testing import Gate, Reply, triage
from shunter_schemas import TaskCancelled
from tests.support.access import items, key, ok, submit
from tests.support.stack import TOKEN, refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LEASE = "/v1/gpus/main/leases/one"


@pytest.fixture
async def gate(stack, ollama):
    stack.tune(gpu_window=8, model_server_poll=0.1)
    ollama.model.when("", triage("simple_query"), schema="triage")
    ollama.model.when("hold", Reply("Held.", gate=(gate := Gate()))).when("", "Hi.")
    stack.configure(
        gpus={"main": {"vram_gb": 24}},
        models={name: ollama.config(name) for name in ("a", "b")},
        tiers={"local_standard": "a"},
    )
    await stack.run()
    return gate


async def queue_of(stack, count):
    async def is_full():
        gpu = await stack.gpu()
        return gpu if len(gpu["queue"]) + gpu["backlog"] >= count else None

    return await until(is_full)


async def test_a_cancelled_call_frees_its_slot_and_its_sdk_does_not_ask_again(stack, ollama, gate):
    url = str(stack.http.base_url.join("/v1"))
    async with openai.AsyncOpenAI(base_url=url, api_key=TOKEN) as sdk:
        messages = [{"role": "user", "content": "hold"}]
        stuck = asyncio.create_task(sdk.chat.completions.create(model="a", messages=messages))
        await until(lambda: gate.held)
        behind = stack.chat("a")
        (running,) = (await queue_of(stack, 1))["running"]
        stranger, path = await key(stack.http, "other"), f"/v1/calls/{running['task']}/cancel"
        assert (await stack.http.post(path, headers=stranger)).status_code == 404

        assert (await ok(stack.http.post(path)))["calls"] == 1

        with pytest.raises(openai.APIStatusError, match="An operator has cancelled"):
            await stuck
    assert (said(await behind), len(ollama.requests)) == ("Hi.", 2)


async def test_a_flood_hides_no_other_caller_and_is_cancelled_as_a_whole(stack, gate):
    flooder = await key(stack.http, "default", name="flooder")
    await stack.gateway()
    flood = [stack.chat("a", "hold", headers=flooder) for _ in range(30)]
    await queue_of(stack, 29)
    task, other = await submit(stack.http, flooder), stack.chat("a")
    await ok(stack.http.put(LEASE, json={"gb": 20}, headers=flooder))

    async def first_caller():
        return next(iter((await stack.gpu())["queue"]))["caller"] == "admin"

    await until(first_caller)
    cancelled = await ok(stack.http.post("/v1/callers/flooder/cancel"))

    assert cancelled == {"calls": 30, "tasks": 1, "batches": 0, "leases": 1, "jobs": 0}
    assert {refusal(await call)[0] for call in flood} == {499}
    assert said(await other) == "Hi."
    await stack.seen(TaskCancelled, task)


@pytest.mark.usefixtures("gate")
async def test_a_lease_that_was_ended_does_not_come_back_even_with_a_new_leader(stack):
    lease = {"gb": 20, "host": "box", "pid": 7}

    async def is_granted():
        return (await ok(stack.http.put(LEASE, json=lease)))["state"] == "granted"

    await until(is_granted)
    (held,) = (await stack.gpu())["running"]
    assert (held["host"], held["pid"]) == ("box", 7)
    await ok(stack.http.delete(LEASE))
    await stack.stop("llm")
    await stack.start("llm")
    said(await stack.chat("a"))
    assert (await stack.http.put(LEASE, json=lease)).status_code == 410


async def test_the_report_outlasts_a_restart_and_shows_a_client_only_its_own_waits(stack, gate):
    acme = await key(stack.http, "acme", name="indexer")
    background = stack.chat("a", "hold", priority="background", headers=acme)
    await until(lambda: gate.held)
    said(await stack.chat("a"))
    gate.open()
    said(await background)
    await stack.stop("llm")
    await stack.start("llm")
    said(await stack.chat("b"))

    (report,) = await items(stack.http, "/v1/gpus/report")

    totals = report["totals"]
    assert (totals["loads"], totals["preemptions"], set(totals["busy_seconds"])) == (
        2,
        1,
        {"a", "b"},
    )
    assert {w["caller"]: w["calls"] for w in report["waits"]} == {"admin": 2, "indexer": 2}
    (own,) = await items(stack.http, "/v1/gpus/report", acme)
    assert [each["caller"] for each in own["waits"]] == ["indexer"]
    long_ago = datetime.now(UTC).date() - timedelta(2)
    assert (await items(stack.http, f"/v1/gpus/report?until={long_ago}"))[0]["days"] == []
    backwards = await stack.http.get(f"/v1/gpus/report?until={long_ago}&since=2999-01-01")
    assert backwards.status_code == 422
