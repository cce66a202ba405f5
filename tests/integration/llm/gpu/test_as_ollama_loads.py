"""The queue follows Ollama's rules for contexts, reloads and evictions, and counts each load."""

import asyncio
import random

import pytest

from shunter.testing import Gate, Reply, error, triage
from shunter_schemas import LlmQueued
from tests.support.ollama import GB
from tests.support.stack import refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def serve(stack, ollama, gate):
    stack.tune(model_server_poll=0.1, least_swap_wait=0.5, swap_wait_factor=0)
    ollama.model.when("", triage("simple_query"), schema="triage")
    ollama.model.when("hold", Reply("Held.", gate=gate))
    ollama.model.when("long", error(400, "the input length exceeds the context length"))
    ollama.model.when("", "Hi.")

    def serve(models=(), **server):
        box = {"kind": "ollama", "url": ollama.url, "gpu": "main", **server}
        gpus = {"main": {"vram_gb": 24}}
        return stack.serve_models(gpus=gpus, servers={"box": box}, models=dict(models))

    return serve


async def chat(stack, model="a", text="Hi", keep_alive=None, **options):
    body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": False}
    body |= {"options": options, "keep_alive": keep_alive, "shift": options.pop("shift", None)}
    body = {name: value for name, value in body.items() if value not in (None, {})}
    response = await stack.http.post("/ollama/api/chat", json=body)
    assert response.is_success, response.text
    return response


async def counted_loads(stack):
    return sum(model["loads"] for model in (await stack.gpu())["models"])


async def test_a_call_gets_no_option_that_nobody_has_set(stack, ollama, serve):
    ollama.context, ollama.parameters["small:latest"] = 2048, {"num_ctx": 512, "num_batch": 64}
    await serve()
    await chat(stack, "a"), await chat(stack, "small")
    assert [set(request) for request in ollama.requests] == [{"model", "messages", "stream"}] * 2
    assert (ollama.loaded, ollama.loads) == ({"a:latest": 2048, "small:latest": 512}, 2)
    assert [model["context"] for model in (await stack.gpu())["models"]] == [2048, 512]


@pytest.mark.parametrize("server", [{}, {"context": 4096}])
async def test_a_larger_context_is_loaded_and_then_serves_smaller_calls(
    stack, ollama, serve, server
):
    await serve(**server)
    await chat(stack), await chat(stack, num_ctx=1024), await chat(stack, num_ctx=16384)
    assert (ollama.loaded, ollama.loads) == ({"a:latest": 16384}, 2)
    smaller = await chat(stack, num_ctx=8192)
    await chat(stack), said(await stack.chat("a"))
    assert (ollama.loads, await counted_loads(stack)) == (2, 2)
    assert smaller.headers["x-shunter-ignored"] == "options.num_ctx"


async def test_a_load_of_unknown_adequacy_does_not_serve_a_call_that_names_no_context(
    stack, ollama, serve
):
    ollama.context = 32768
    await serve()
    await chat(stack, num_ctx=8192), await chat(stack)
    assert ollama.loaded == {"a:latest": 32768}


async def test_a_load_that_spills_serves_no_call_that_would_fit(stack, ollama, serve):
    await serve()
    await chat(stack)
    ollama.actual["a:latest"] = 30 * GB
    await chat(stack, num_ctx=200_000)
    ollama.actual.clear()
    await chat(stack)
    assert ollama.loaded == {"a:latest": 4096}


async def test_a_header_asks_for_a_context_in_any_protocol(stack, ollama, serve):
    await serve()
    said(await stack.chat("a", headers={"X-Shunter-Context": "32768"}))
    assert (ollama.loaded, ollama.loads) == ({"a:latest": 32768}, 1)


async def test_a_task_asks_for_more_context_only_when_its_prompt_needs_it(stack, ollama, serve):
    await serve()
    await stack.ask("a")
    await stack.ask("a", "word " * 4000)
    await stack.ask("a")
    assert [request["options"].get("num_ctx") for request in ollama.requests] == [None, 8192, 8192]
    assert ({request["truncate"] for request in ollama.requests}, ollama.loads) == ({False}, 2)


async def test_a_task_keeps_a_larger_load_also_without_a_queue(stack, ollama, serve):
    await serve(gpu=None)
    await stack.ask("a")
    await chat(stack, num_ctx=32768)
    await stack.ask("a", "word " * 6000)
    assert (ollama.loaded, ollama.loads) == ({"a:latest": 32768}, 2)


async def test_a_context_that_the_config_has_shrunk_is_named_and_shown(stack, ollama, serve):
    ollama.parameters["a:latest"] = {"num_ctx": 32768, "top_k": 5}
    await serve({"b": {"context": 1024}}, context=8192)
    for model, key in (("a", "servers.box.context"), ("b", "models.b.context")):
        status, message = refusal(await stack.chat(model, "long"))
        assert (status, key in message, ollama.requests[-1]["truncate"]) == (400, True, False)
    body = {"model": "b", "messages": [{"role": "user", "content": "long"}]}
    assert "models.b.context" in (await stack.http.post("/ollama/api/chat", json=body)).text
    said(await stack.chat("small"))
    assert "truncate" not in ollama.requests[-1]
    shown = (await stack.http.post("/ollama/api/show", json={"model": "a"})).json()
    assert shown["parameters"].split() == ["num_ctx", "8192", "top_k", "5"]
    assert shown["model_info"]["qwen3moe.context_length"] == 8192


@pytest.mark.parametrize("option", [{"num_batch": 64}, {"shift": False}, {"use_mmap": False}])
async def test_another_load_option_waits_for_its_own_load(stack, ollama, serve, gate, option):
    await serve(slots=2)
    running = asyncio.create_task(chat(stack, text="hold"))
    await until(lambda: gate.held)
    other = asyncio.create_task(chat(stack, **option))
    await stack.seen(LlmQueued, count=2)
    assert len(ollama.requests) == 1
    gate.open()
    await running, await other, await chat(stack, num_gpu=-1)
    assert (ollama.moves, await counted_loads(stack)) == (["load a"] * 3, 3)


async def test_no_keep_alive_frees_the_card_once_no_call_waits(stack, ollama, serve, gate):
    await serve(keep_alive="1h")
    first = asyncio.create_task(chat(stack, text="hold", keep_alive=0))
    await until(lambda: gate.held)
    second = asyncio.create_task(chat(stack, keep_alive="0s"))
    await stack.seen(LlmQueued, count=2)
    gate.open()
    await first, await second, await until(lambda: "gone" in ollama.moves)
    assert ollama.moves == ["load a", "unload a with 0 running", "gone"]
    await chat(stack, keep_alive=-1), await chat(stack)
    assert [request["keep_alive"] for request in ollama.requests[2:]] == [-1, "1h"]


async def test_a_name_with_new_weights_is_measured_again(stack, ollama, serve):
    await serve()
    await chat(stack, "a"), await chat(stack, "small")
    ollama.weights["small:latest"] = 14 * GB
    await stack.gpu()
    await chat(stack, "small")
    assert (ollama.loaded, ollama.loads, await counted_loads(stack)) == (
        {"small:latest": 4096},
        3,
        3,
    )
    assert (await stack.gpu())["used_gb"] == 14


async def test_a_model_that_ollama_runs_in_one_slot_gets_one_call_at_a_time(stack, ollama, serve):
    ollama.families["small:latest"] = "qwen35"
    await serve(slots=4)
    await chat(stack, "a"), await chat(stack, "small")
    assert [model["slots"] for model in (await stack.gpu())["models"]] == [4, 1]


async def test_two_models_that_ollama_will_not_hold_together_take_turns(stack, ollama, serve):
    async def agent(model):
        for _ in range(10):
            await chat(stack, model)

    stack.tune(least_swap_wait=30, eviction_wait=30)  # No wait runs out on a slow machine.
    ollama.card, ollama.load_seconds = 24 * GB, 0.05
    ollama.weights = {"a:latest": round(11.5 * GB), "b:latest": round(10.5 * GB)}
    await serve(context=1024)
    for _ in range(3):
        await asyncio.gather(agent("a"), agent("b"))
    evictions = [move for move in ollama.moves if move.startswith("evict")]
    assert len(evictions) == len(set(evictions)) > 0
    assert await counted_loads(stack) == ollama.loads < 15


async def test_an_eviction_is_expected_only_in_the_order_and_company_that_caused_it(
    stack, ollama, serve
):
    ollama.card = 24 * GB
    ollama.weights = {"big:latest": 19 * GB, **{f"{name}:latest": 2 * GB for name in "wxyz"}}
    await serve(context=1024)
    for name in ("w", "big", "w", "big", "w"):
        await chat(stack, name)
    assert ollama.moves == ["load w", "evict w", "load big", "load w"]
    await chat(stack, "big", keep_alive=0), await until(lambda: "gone" in ollama.moves)
    for name in "xyz":
        await chat(stack, name)
    assert ollama.moves[-2:] == ["evict w", "load z"]
    for name in "xy":
        (
            await chat(stack, name, keep_alive=0),
            await until(lambda name=name: f"{name}:latest" not in ollama.loaded),
        )
    await chat(stack, "w")
    assert set(ollama.loaded) == {"w:latest", "z:latest"}


@pytest.mark.parametrize("seed", range(4))
async def test_the_queues_count_of_loads_is_the_servers_under_any_calls(stack, ollama, serve, seed):
    async def caller(chance):
        for _ in range(8):
            options = chance.choice(
                [{}] * 3 + [{"num_ctx": 8192}, {"num_ctx": 512}, {"num_batch": 64}]
            )
            keep_alive = chance.choice([None] * 6 + [0])
            await chat(stack, chance.choice(list(ollama.weights)), keep_alive=keep_alive, **options)

    sizes = random.Random(seed).choices([1, 2, 6, 10.5, 11.5, 19], k=5)
    ollama.weights = {f"m{number}:latest": round(size * GB) for number, size in enumerate(sizes)}
    ollama.card, ollama.load_seconds = 24 * GB, 0.02
    await serve()
    await asyncio.gather(*(caller(random.Random(f"{seed} {number}")) for number in range(3)))
    assert await counted_loads(stack) == ollama.loads
