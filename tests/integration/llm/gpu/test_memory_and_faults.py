"""What loads really take, memory that others hold, and faults that must hold up only themselves."""

import asyncio

import psutil
import pynvml
import pytest

from shunter.llm.gpu import cards
from shunter.llm.gpu.backends.ollama import OllamaServer
from shunter.testing import Gate, Reply, ScriptedModel, triage
from shunter_schemas import LlmQueued, LlmRequested, LlmRouted, LlmStarted
from tests.support.card import card as card
from tests.support.ollama import GB, Ollama
from tests.support.servers import new_folder
from tests.support.stack import refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

MAIN = {"main": {"vram_gb": 24}}


@pytest.fixture
def serve(stack, ollama):
    stack.tune(first_model_retry=0.01, model_server_poll=0.1, out_of_memory_retry=0.1)
    ollama.model.when("", triage("simple_query"), schema="triage").when("", "Hi.")

    async def serve(gpus=MAIN, models=(), **config):
        own = {name: ollama.config(name) for name in ("a", "b", "small")} | dict(models)
        await stack.serve_models(gpus=gpus, models=own, **config)

    return serve


async def model_on(stack, name):
    return next(model for model in (await stack.gpu())["models"] if model["name"] == name)


async def waits_for(stack, words):
    async def is_told():
        return any(words in each.reason for each in (await stack.history()).of(LlmQueued))

    await until(is_told)


async def test_a_model_is_loaded_alone_measured_and_remembered(stack, ollama, serve):
    await serve(models={"a": ollama.config("a", context=200_000)})
    said(await stack.chat("small"))
    said(await stack.chat("a"))
    assert ollama.moves == ["load small", "unload small with 0 running", "gone", "load a"]
    await stack.stop("llm")
    ollama.loaded.clear()
    await stack.start("llm")
    said(await stack.chat("small"))
    assert [(await model_on(stack, "a"))[key] for key in ("vram_gb", "measured")] == [14, True]
    said(await stack.chat("a"))
    assert ollama.moves[4:] == ["load small", "load a"]


async def test_a_model_that_is_first_called_while_another_is_described_is_served(
    stack, ollama, serve, monkeypatch
):
    async def slowly(server, names):
        if names:
            asked.append(names)
            await until(lambda: gate.is_open)
        return await shapes(server, names)

    async def routed():
        return len((await stack.history()).of(LlmRequested)) == 2

    shapes, asked, gate = OllamaServer.shapes, [], Gate()
    monkeypatch.setattr(OllamaServer, "shapes", slowly)
    servers = {"box": {"kind": "ollama", "url": ollama.url, "gpu": "main"}}
    await stack.serve_models(gpus=MAIN, servers=servers)
    first = stack.chat("a")
    await until(lambda: asked)
    second = stack.chat("b")
    await until(routed)
    gate.open()
    assert (said(await first), said(await second)) == ("Hi.", "Hi.")


async def test_a_file_that_is_larger_than_the_card_is_loaded_alone_and_measured(
    stack, ollama, serve
):
    ollama.weights["a:latest"], ollama.actual["a:latest"] = 30 * GB, 10 * GB
    await serve()
    for name in ("small", "a", "small"):
        assert said(await stack.chat(name)) == "Hi."
    assert ollama.moves[1:] == ["unload small with 0 running", "gone", "load a", "load small"]


async def test_a_model_that_may_not_spill_is_refused_until_it_has_new_weights(stack, ollama, serve):
    ollama.weights["a:latest"] = 30 * GB
    await serve(models={"a": ollama.config("a", context=8192, allow_spill=False)})
    assert "took 30 GB at context 8192" in refusal(await stack.chat("a"))[1]
    ollama.weights["a:latest"] = 10 * GB
    assert ((await stack.gpu())["problems"], said(await stack.chat("a"))) == ([], "Hi.")


async def test_the_card_gives_its_size_a_loads_true_size_and_what_a_game_holds(stack, serve, card):
    await serve(gpus={"main": {}})
    said(await stack.chat("small"))
    gpu = await stack.gpu()
    assert (gpu["vram_gb"], gpu["used_gb"], gpu["other_gb"]) == (24, 3, 2)

    card.others = 15 * GB
    await stack.gpu()
    patient = stack.chat("a", priority="background")
    await waits_for(stack, "other programs hold 15 GB")
    assert (said(await stack.chat("small")), patient.done()) == ("Hi.", False)
    card.others = 0
    assert said(await patient) == "Hi."


async def test_a_person_gets_a_model_that_spills_while_a_game_runs(stack, serve, card):
    card.others = 15 * GB
    await serve(gpus={"main": {}})
    assert said(await stack.chat("a")) == "Hi."


async def test_a_card_whose_memory_is_the_machines_has_a_queue(stack, serve, card, monkeypatch):
    def not_supported(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", not_supported)
    await serve(gpus={"main": {}})
    assert said(await stack.chat("small")) == "Hi."
    assert (await stack.gpu())["vram_gb"] == round(psutil.virtual_memory().total / GB, 2)


async def test_a_replica_without_the_card_or_on_another_host_leaves_the_queue_alone(
    stack, serve, monkeypatch
):
    monkeypatch.setattr(cards, "nvidia_cards", tuple)
    await serve(gpus={"main": {"cards": [0]}, "far": {"vram_gb": 8, "host": "elsewhere"}})
    for name, words in (("main", "Set gpus.main.vram_gb"), ("far", "on the host elsewhere")):
        gpu = await stack.gpu(name)
        assert (gpu["owner"], words in gpu["problems"][0]) == (None, True)


async def test_out_of_memory_makes_a_backlog_wait_and_sends_none_to_the_cloud(stack, ollama, serve):
    with (cloud := ScriptedModel().when("", "Paid.")).serve() as url:
        paid = {
            "id": "openai/x",
            "api_base": url,
            "usd_per_million_input": 0,
            "usd_per_million_output": 0,
        }
        tiers = {"local_standard": "a", "cloud_reasoning": "cloud"}
        await serve(models={"cloud": paid}, tiers=tiers, settings={"cloud": "allow"})
        await stack.start("triage", "planner", "executor")
        ollama.free = 0
        tasks = [await stack.submit(priority="background") for _ in range(3)]
        await until(lambda: ollama.moves.count("out of memory") > 5)
        await waits_for(stack, "out of memory")
        ollama.free = None
        assert [(await stack.finished(id)).closing.answer for id in tasks] == ["Hi."] * 3
        assert not cloud.prompts


async def test_a_load_that_runs_out_beside_another_model_gets_the_card_alone(stack, ollama, serve):
    await serve()
    ollama.free = 15 * GB
    said(await stack.chat("small"))
    assert said(await stack.chat("a")) == "Hi."
    assert ollama.moves[1:] == ["out of memory", "unload small with 0 running", "gone", "load a"]


async def test_calls_for_a_server_that_is_down_leave_room_for_others(stack, serve, tmp_path):
    stack.tune(gpu_window=6)
    url = f"http://127.0.0.1:{new_folder(tmp_path / 'down').port('down')}/v1"
    await serve(models={"down": {"id": "openai/x", "api_base": url, "gpu": "main", "vram_gb": 1}})
    for _ in range(20):
        stack.chat("down", priority="background")
    await stack.seen(LlmRequested, count=20)
    await stack.seen(LlmRouted, count=15)
    assert said(await stack.chat("a", priority="background")) == "Hi."
    gpu = await stack.gpu()
    assert len(gpu["queue"]) + gpu["backlog"] >= 15


@pytest.mark.parametrize("priority", ["foreground", "background"])
async def test_silent_models_take_no_slot_from_a_healthy_one(stack, priority):
    stack.use(ScriptedModel().when("hang", Reply("Late.", gate=(gate := Gate()))).when("", "Hi."))
    models = dict.fromkeys(("one", "two", "three", "well"), stack.config.models["scripted"])
    await stack.serve_models(models=models, concurrency=4)
    hung = [
        stack.chat(name, "hang", priority) for name in ("one", "two", "three") for _ in range(14)
    ]
    await until(lambda: gate.held >= 12)
    assert said(await stack.chat("well", priority=priority)) == "Hi."
    gate.open()
    assert set(map(said, await asyncio.gather(*hung))) == {"Late."}


@pytest.fixture
async def two_hosts(stack, ollama, tmp_path):
    stack.tune(first_model_retry=0.01, model_server_poll=0.1)
    hosts = {"one": ollama, "two": await Ollama(new_folder(tmp_path / "two")).start()}
    servers = {
        name: {"kind": "ollama", "url": host.url, "gpu": name} for name, host in hosts.items()
    }
    for name, host in hosts.items():
        host.gate, host.weights = Gate(), dict.fromkeys(host.weights, GB)  # Quick to load.
        host.model.when("hold", Reply(name, gate=host.gate)).when("", name)
    gpus = dict.fromkeys(hosts, MAIN["main"])
    await stack.serve_models(gpus=gpus, servers=servers, models={"b": {}})
    for name in hosts:
        await until(lambda name=name: owned(stack, name))
    yield hosts.values()
    await hosts["two"].stop()


async def owned(stack, name):
    return (await stack.gpu(name))["owner"]


@pytest.mark.parametrize("model", ["a", "b"], ids=["found on the servers", "with a table"])
async def test_a_call_goes_to_the_host_that_is_free_and_survives_one_that_dies(
    stack, two_hosts, model
):
    one, two = two_hosts
    calls = []
    for busy in (1, 2):
        calls.append(stack.chat(model, "hold"))
        await until(lambda busy=busy: one.gate.held + two.gate.held == busy)
    assert (one.gate.held, two.gate.held) == (1, 1)
    calls += [stack.chat(model, "hold", "background") for _ in range(4)]
    await stack.seen(LlmRequested, count=6)
    await one.stop()
    two.gate.open()
    assert list(map(said, await asyncio.gather(*calls))) == ["two"] * 6
    assert (await stack.history()).of(LlmStarted)[-1].model.endswith("@two")
