"""Memory for work that is no model call: over HTTP, and through `shunter gpu run`."""

import asyncio

import pytest

from shunter.testing import Gate, Reply
from shunter_schemas import LlmQueued
from tests.support.access import key, ok
from tests.support.stack import TOKEN, said
from tests.support.system import alive, descendants
from tests.support.waiting import until

pytestmark = pytest.mark.slow

PATH = "/v1/gpus/main/leases/one"


@pytest.fixture
async def gate(stack, ollama):
    ollama.model.when("hold", Reply("Held.", gate=(gate := Gate()))).when("", "Hi.")
    models = {name: ollama.config(name) for name in ("a", "small")}
    await stack.serve_models(gpus={"main": {"vram_gb": 24}}, models=models, takeover_seconds=5)
    said(await stack.chat("a"))
    return gate


async def state(stack, **lease):
    response = await stack.http.put(PATH, json={"gb": 20, "name": "train", **lease})
    return response.json().get("state")


async def reaches(stack, wanted, **lease):
    async def has():
        return await state(stack, **lease) == wanted

    await until(has)


async def test_a_lease_waits_its_turn_has_the_memory_cleared_and_is_named_to_others(
    stack, ollama, gate
):
    running = stack.chat("a", "hold")
    await until(lambda: gate.held)
    assert await state(stack) == "waiting"
    gate.open()
    await reaches(stack, "granted")
    assert (said(await running), ollama.loaded) == ("Held.", {})

    blocked = stack.chat("a")
    assert said(await stack.chat("small")) == "Hi."
    waits = [each for each in (await stack.history()).of(LlmQueued) if "train" in each.reason]
    assert (waits[0].reason, waits[0].expected_wait_seconds) == (
        'Model "a" needs the memory that the lease "train" is using.',
        None,
    )
    assert (await state(stack), (await stack.gpu())["leased_gb"], blocked.done()) == (
        "granted",
        20,
        False,
    )
    await ok(stack.http.delete(PATH))
    assert said(await blocked) == "Hi."


async def test_a_lease_outlasts_its_leader_but_not_its_holder(stack, ollama, gate):
    await reaches(stack, "granted")
    await stack.stop("llm")
    blocked = stack.chat("a")
    await stack.start("llm")
    await reaches(stack, "granted")
    assert (blocked.done(), ollama.loaded) == (False, {})
    assert said(await blocked) == "Hi."


async def test_a_preemptible_lease_is_told_to_stop_for_foreground_work_alone(stack, ollama, gate):
    await reaches(stack, "granted", preemptible=True)
    patient = stack.chat("a", priority="background")
    await stack.seen(LlmQueued, count=2)
    assert await state(stack, preemptible=True) == "granted"
    urgent = stack.chat("a")
    await reaches(stack, "stopping", preemptible=True)
    assert ollama.loaded == {}
    await ok(stack.http.delete(PATH))
    assert list(map(said, await asyncio.gather(urgent, patient))) == ["Hi."] * 2


async def test_a_lease_that_cannot_be_had_is_refused(stack, gate):
    user = await key(stack.http, "acme", "submit", "read")
    assert (await stack.http.put(PATH, json={"gb": 1}, headers=user)).status_code == 403
    for path, gb, words in [(PATH, 25, "has only 24 GB"), ("/v1/gpus/mian/leases/x", 1, '"main"')]:
        response = await stack.http.put(path, json={"gb": gb})
        assert (response.status_code, words in response.json()["detail"]) == (422, True)


async def test_gpu_run(stack, ollama, gate, system):
    system.env |= {"SHUNTER_URL": str(stack.http.base_url), "SHUNTER_TOKEN": TOKEN}
    done = await asyncio.to_thread(
        system.shunter, "gpu", "run", "--gb", "20", "--", "sh", "-c", "echo hi; exit 3"
    )
    assert (done.returncode, done.stdout, ollama.loaded) == (3, "hi\n", {})

    stoppable = system.spawn("gpu", "run", "--gb", "20", "--preemptible", "sleep", "600")
    command = await until(lambda: descendants(stoppable))
    assert (said(await stack.chat("a")), alive(command)) == ("Hi.", [])
    assert await asyncio.to_thread(stoppable.wait) == 75

    killed = system.spawn("gpu", "run", "--gb", "20", "sleep", "600")
    command = await until(lambda: descendants(killed))
    killed.kill()
    assert (said(await stack.chat("a")), alive(command)) == ("Hi.", [])
