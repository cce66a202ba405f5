"""The GPU queue in real llm replicas, on a real bus."""

import asyncio
from functools import partial

import pytest

from shunter.base.cancellation import stop
from shunter.testing import Gate, Reply, ScriptedModel, error, triage
from shunter_schemas import (
    LlmCompleted,
    LlmFailed,
    LlmQueued,
    LlmRequested,
    LlmRetrying,
    LlmStarted,
)
from tests.support.access import acting, items, key
from tests.support.ollama import GB
from tests.support.stack import refusal, said
from tests.support.waiting import until

MAIN = {"main": {"vram_gb": 24}}
SWAP = ["unload a with 0 running", "gone", "load b"]


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def queue(ollama, stack, gate):
    """Serves two models of which one fits, and a small one. A prompt with "hold" waits."""
    stack.tune(first_model_retry=0.01, model_server_poll=0.2)
    ollama.model.when("", triage("simple_query"), schema="triage")
    ollama.model.when("hold", Reply("Held.", gate=gate))
    ollama.model.when("", lambda prompt: f"{prompt.request['model']} replies.")

    async def queue(**options):
        models = {name: ollama.config(name, **options) for name in ("a", "b", "small")}
        return await stack.serve_models(gpus=MAIN, models=models)

    return queue


async def idle(stack, name="main"):
    async def is_idle():
        gpu = await stack.gpu(name)
        return not (gpu["running"] or gpu["queue"] or any(m["running"] for m in gpu["models"]))

    return await until(is_idle)


async def test_a_swap_drains_confirms_the_unload_and_only_then_loads(stack, queue, ollama):
    stack.tune(least_swap_wait=0.5, swap_wait_factor=0)
    stack = await queue(slots=2)

    async def endless():
        while True:
            said(await stack.chat("a"))

    callers = [asyncio.create_task(endless()) for _ in range(3)]
    await until(lambda: len(ollama.requests) > 3)
    assert said(await stack.chat("b")) == "b replies."
    assert ollama.moves[:4] == ["load a", *SWAP]
    assert not any(caller.done() for caller in callers)
    await stop(*callers)


@pytest.mark.parametrize("calls", [40, pytest.param(600, marks=pytest.mark.slow)])
async def test_two_slots_never_have_more_than_two_calls_with_two_replicas(
    queue, ollama, gate, calls
):
    stack = await queue(slots=2)
    await stack.start("llm")
    stack.http.timeout = 250  # The last call waits for all the others.
    replies = []
    while len(replies) < calls:  # All at once, they would stall the loop that the workers share.
        replies += (stack.chat("a", "hold") for _ in range(40))
        await stack.seen(LlmRequested, count=len(replies))
    await until(lambda: gate.held == 2)
    gate.open()
    assert set(map(said, await asyncio.gather(*replies))) == {"Held."}
    assert (ollama.most_active, len(ollama.requests), ollama.moves) == (2, calls, ["load a"])


async def test_a_waiting_task_says_why_and_a_cancel_frees_its_place(queue, gate):
    stack = await queue()
    await stack.start("triage", "planner", "executor")
    running = stack.chat("a", "hold")
    await until(lambda: gate.held)
    id = await stack.submit()
    await stack.seen(LlmQueued, id)

    queued = (await stack.history(id)).one(LlmQueued)
    assert (queued.gpu, queued.position, queued.cause) == ("main", 1, "slot")
    assert queued.expected_wait_seconds > 0
    assert (await stack.http.get(f"/v1/tasks/{id}")).json()["waiting_for"] == queued.reason
    gpu = await stack.gpu()
    assert [(call["task"], call["wait"]["cause"]) for call in gpu["queue"]] == [(id, "slot")]
    assert (len(gpu["running"]), gpu["used_gb"]) == (1, 14)

    await stack.http.post(f"/v1/tasks/{id}/cancel")
    assert (await stack.finished(id)).of(LlmStarted) == []
    assert (await stack.http.get(f"/v1/tasks/{id}")).json()["waiting_for"] is None
    gate.open()
    said(await running)
    await idle(stack)


async def test_a_foreground_call_preempts_a_background_one_which_runs_again(queue, ollama, gate):
    stack = await queue()
    backlog = [stack.chat("a", "hold", "background") for _ in range(3)]
    await until(lambda: gate.held)
    assert said(await stack.chat("b")) == "b replies."
    assert [move.split()[0] for move in ollama.moves[:4]] == ["load", "unload", "gone", "load"]
    gate.open()
    assert list(map(said, await asyncio.gather(*backlog))) == ["Held."] * 3
    assert [each.failure.kind for each in (await stack.history()).of(LlmRetrying)] == ["preempted"]


@pytest.mark.parametrize("stuck", ["load", "unload"])
async def test_a_load_or_unload_that_hangs_fails_at_its_deadline(queue, ollama, stuck):
    stack = await queue(timeout=1, attempts=1)
    said(await stack.chat("a"))
    setattr(ollama, f"{stuck}_gate", hang := Gate())
    status, message = refusal(await stack.chat("b"))
    assert (status, f"did not {stuck} " in message, "within 1 s" in message) == (504, True, True)
    assert ("load b" in ollama.moves) == (stuck == "load")
    hang.open()
    assert said(await stack.chat("b")) == "b replies."


async def test_a_model_that_another_program_loaded_is_counted(queue, ollama):
    stack = await queue()
    ollama.weights["theirs:latest"], ollama.loaded["theirs:latest"] = 12 * GB, 4096
    said(await stack.chat("small"))
    assert ((await stack.gpu())["used_gb"], ollama.moves) == (14, ["load small"])
    said(await stack.chat("a"))
    assert ollama.moves[1:] == ["unload theirs with 0 running", "gone", "load a"]


async def test_the_estimate_is_corrected_from_what_the_server_reports(queue, ollama):
    stack = await queue()
    ollama.actual["small:latest"] = 11 * GB
    said(await stack.chat("small"))
    small = next(model for model in (await stack.gpu())["models"] if model["name"] == "small")
    assert (small["vram_gb"], small["measured"]) == (11, True)
    said(await stack.chat("a"))
    assert ollama.moves[1] == "unload small with 0 running"


async def test_a_model_that_the_server_let_go_is_loaded_again(queue, ollama):
    stack = await queue()
    said(await stack.chat("a"))
    ollama.loaded.clear()
    assert (await stack.gpu())["used_gb"] == 0
    said(await stack.chat("b"))
    assert ollama.moves == ["load a", "load b"]


async def test_a_model_that_is_missing_is_refused_until_that_changes(queue, ollama):
    size = ollama.weights.pop("b:latest")
    stack = await queue()
    assert "Run `ollama pull b:latest`" in refusal(await stack.chat("b"))[1]
    assert len((await stack.gpu())["problems"]) == 1
    ollama.weights["b:latest"] = size
    assert (said(await stack.chat("b")), ollama.moves) == ("b replies.", ["load b"])
    assert (await stack.gpu())["problems"] == []


@pytest.mark.slow
async def test_a_caller_that_hangs_up_at_any_moment_gives_its_slot_back(queue, gate):
    stack = await queue()
    for pause in (0, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, None):
        call = stack.chat("a", "hold", stream=True)
        await (until(lambda: gate.held) if pause is None else asyncio.sleep(pause))
        await stop(call)
        assert said(await stack.chat("a")) == "a replies."
    await idle(stack)
    assert gate.held == 0
    assert {each.failure.kind for each in (await stack.history()).of(LlmFailed)} == {"cancelled"}


async def test_the_queue_moves_to_another_replica_with_nothing_lost(queue, ollama, gate):
    stack = await queue()
    calls = [stack.chat("a", "hold") for _ in range(4)]
    await until(lambda: gate.held)
    await stack.start("llm")
    await stack.stop("llm", only=0)
    gate.open()
    assert list(map(said, await asyncio.gather(*calls))) == ["Held."] * 4
    assert (len((await stack.history()).of(LlmCompleted)), ollama.moves) == (4, ["load a"])


async def test_the_next_leader_starts_at_once_and_leaves_a_running_call_its_model(
    stack, queue, ollama, gate
):
    stack.configure(stop_seconds=0, stop_write_seconds=120)
    await queue()
    running = stack.chat("a", "hold")
    await until(lambda: gate.held)
    await stack.start("llm")
    leaving = asyncio.create_task(stack.stop("llm", only=0))
    await until(lambda: len(stack.services["llm"]) == 1)
    waiting = [stack.chat("a"), stack.chat("b")]
    assert said(await stack.chat("small")) == "small replies."
    gpu = await stack.gpu()
    assert [[call["model"] for call in gpu[part]] for part in ("running", "queue")] == [
        ["a"],
        ["a", "b"],
    ]
    gate.open()
    assert list(map(said, await asyncio.gather(running, *waiting))) == [
        "Held.",
        "a replies.",
        "b replies.",
    ]
    await leaving


async def test_calls_for_a_gpu_that_was_renamed_are_not_stranded(queue, ollama, gate):
    stack = await queue()
    calls = [stack.chat("a", "hold") for _ in range(2)]
    await until(lambda: gate.held)
    await stack.stop("llm")
    gate.open()
    stack.configure(gpus={"new": {"vram_gb": 24}}, models={"a": ollama.config("a", gpu="new")})
    await stack.start("llm")
    assert list(map(said, await asyncio.gather(*calls))) == ["Held."] * 2


async def test_two_gpus_work_side_by_side_and_a_fixed_resident_keeps_to_its_slots(
    queue, ollama, stack, gate
):
    with ScriptedModel().when("", Reply("Fixed.", gate=(other := Gate()))).serve() as url:
        vllm = {"id": "openai/x", "api_base": url, "gpu": "second", "slots": 3}
        models = {"a": ollama.config("a"), "vllm": vllm}
        await stack.serve_models(gpus=MAIN | {"second": {"vram_gb": 8}}, models=models)
        calls = [stack.chat("a", "hold"), *(stack.chat("vllm") for _ in range(5))]
        await until(lambda: gate.held == 1 and other.held == 3)
        await stack.seen(LlmQueued, count=3)
        assert (len((await stack.gpu("second"))["queue"]), other.held) == (2, 3)
        gate.open(), other.open()
        assert set(map(said, await asyncio.gather(*calls))) == {"Held.", "Fixed."}


@pytest.fixture
def with_cloud(queue, ollama, stack):
    with ScriptedModel().when("", "From the cloud.").serve() as url:

        async def with_cloud(**options):
            free = {"usd_per_million_input": 0, "usd_per_million_output": 0}
            models = {name: ollama.config(name, **options) for name in ("a", "b")}
            models["cloud"] = {"id": "openai/x", "api_base": url, **free}
            tiers = {"local_fast": "a", "local_standard": "b", "cloud_reasoning": "cloud"}
            return await stack.serve_models(
                gpus=MAIN,
                models=models,
                tiers=tiers,
                settings={"cloud": "allow"},
            )

        yield with_cloud


@pytest.mark.parametrize("gpu", ["main", "cpu", None])
async def test_with_the_server_down_foreground_fails_over_and_background_waits(
    with_cloud, ollama, gpu
):
    stack = await with_cloud(gpu=gpu, attempts=1)
    await ollama.stop()
    assert said(await stack.chat("auto")) == "From the cloud."
    assert (await stack.history()).of(LlmStarted)[-1].reason == "The local server is down."
    assert refusal(await stack.chat("a"))[0] == 503

    async def waits_for_the_server():
        return any(each.cause == "server_down" for each in (await stack.history()).of(LlmQueued))

    setbacks = len((await stack.history()).of(LlmRetrying))
    patient = stack.chat("auto", priority="background")
    retried = partial(stack.seen, LlmRetrying, count=setbacks + 1)
    await (retried() if gpu is None else until(waits_for_the_server))
    await ollama.start()
    assert said(await patient) == "a replies."


async def test_a_loaded_tier_is_preferred(with_cloud, ollama):
    stack = await with_cloud()
    said(await stack.chat("b"))
    assert (said(await stack.chat("auto")), ollama.moves) == ("b replies.", ["load b"])


async def test_a_prompt_that_the_server_finds_too_long_goes_to_a_larger_tier(with_cloud, ollama):
    too_long = error(400, "the input length exceeds the context length")
    ollama.model = (
        ScriptedModel().when(lambda p: p.request["model"] == "a", too_long).when("", "OK")
    )
    stack = await with_cloud()
    assert said(await stack.chat("auto")) == "OK"
    assert [each.model for each in (await stack.history()).of(LlmStarted)] == ["a", "b"]


async def test_local_failures_in_a_task_send_its_later_calls_to_the_cloud(with_cloud, ollama):
    ollama.model = ScriptedModel().when("", "Eh?", triage("simple_query"), schema="triage")
    ollama.model.when("", error(500))
    stack = await with_cloud()
    await stack.start("triage", "planner", "executor")
    history = await stack.task()
    assert history.closing.answer == "From the cloud."
    assert [each.model for each in history.of(LlmStarted)] == ["a", "a", "a", "cloud"]
    assert history.of(LlmStarted)[-1].reason == "Local models have failed 2 times."


async def test_the_timeline_has_loads_and_calls_and_names_only_the_readers_own(stack, queue):
    await queue()
    said(await stack.chat("a"))
    theirs = await key(stack.http, "acme")
    body = {"model": "b", "messages": [{"role": "user", "content": "Hi"}]}
    said(await stack.http.post("/v1/chat/completions", json=body, headers=theirs))
    assert [s["caller"] for s in (await stack.gpu())["recent"]] == [
        None,
        "admin",
        None,
        None,
        "bot",
    ]
    spans = (await items(stack.http, "/v1/gpus", acting("default")))[0]["recent"]
    assert {s["caller"] for s in spans} == {None, "admin"}
    assert [(s["activity"], s["model"], s["client"], bool(s["task"])) for s in spans] == [
        ("load", "a", None, False),
        ("call", "a", "default", True),
        ("unload", "a", None, False),
        ("load", "b", None, False),
        ("call", "b", None, False),
    ]
