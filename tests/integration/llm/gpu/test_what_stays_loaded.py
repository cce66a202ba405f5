"""`keep_alive`, `preload` and `pinned`; and the cards that programs and leases are given."""

import pynvml
import pytest

from benchmarks.painter import COMMAND
from shunter.client import AsyncClient
from shunter.llm.gpu import cards
from tests.support.access import ok
from tests.support.ollama import GB
from tests.support.stack import TOKEN, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

MAIN = {"main": {"vram_gb": 24}}


@pytest.fixture(autouse=True)
def quickly(stack, ollama):
    stack.tune(model_server_poll=0.1, least_swap_wait=0.2, swap_wait_factor=0, preload_idle=0.1)
    ollama.model.when("", "Hi.")


def client_of(stack):
    return AsyncClient(str(stack.http.base_url), TOKEN)


async def model_in(stack, name):
    return next(each for each in (await stack.gpu())["models"] if each["name"] == name)


async def test_the_queue_times_keep_alive_for_a_server_that_does_not(stack):
    command = {"command": COMMAND, "gpu": "main", "vram_gb": 5}
    models = {"brief": command | {"keep_alive": "300ms"}, "lasting": command}
    await stack.serve_models(gpus=MAIN, models=models)
    async with client_of(stack) as client:
        await client.load_model("lasting")
        await client.load_model("brief")

        async def is_unloaded(name):
            return (await model_in(stack, name))["state"] == "unloaded"

        await until(lambda: is_unloaded("brief"))
        assert not await is_unloaded("lasting")
        await client.load_model("lasting", "0.2s")
        await until(lambda: is_unloaded("lasting"))


async def test_a_preloaded_model_comes_back_when_it_fits_unless_it_was_unloaded_on_request(
    stack, ollama
):
    models = {"a": ollama.config("a", preload=True), "b": ollama.config("b")}
    await stack.serve_models(gpus=MAIN, models=models | {"small": ollama.config("small")})
    await until(lambda: "a:latest" in ollama.loaded)
    said(await stack.chat("a"))
    assert ollama.requests[-1]["keep_alive"] == -1

    said(await stack.chat("b"))
    assert list(ollama.loaded) == ["b:latest"]
    async with client_of(stack) as client:
        await client.unload_model("b")
        await until(lambda: "a:latest" in ollama.loaded)
        await client.unload_model("a")
        await client.load_model("small")
        queue = stack.queue()
        assert not any(resident.preload for resident in queue.gpu.residents)


async def test_a_pinned_model_leaves_only_for_the_foreground(stack, ollama):
    models = {"a": ollama.config("a", pinned=True), "b": ollama.config("b")}
    gpus = {"main": {"vram_gb": 24, "max_wait_background": 0.1}}
    await stack.serve_models(gpus=gpus, models=models | {"small": ollama.config("small")})
    said(await stack.chat("a"))
    background = stack.chat("b", priority="background")

    async def wait():
        return next((call["wait"] for call in (await stack.gpu())["queue"]), None)

    found = await until(wait)
    assert found["reason"] == 'Model "b" needs the memory that the pinned model "a" is using.'
    assert found["expected_wait_seconds"] is None
    assert (said(await stack.chat("small", priority="background")), background.done()) == (
        "Hi.",
        False,
    )
    assert (said(await stack.chat("b")), said(await background)) == ("Hi.", "Hi.")


@pytest.fixture
def two_cards(ollama, monkeypatch):
    """Cards of 24 and 16 GB. Ollama puts its models on the first."""

    def memory(card):
        total, used = [(24, sum(map(ollama.weights.get, ollama.loaded))), (16, 0)][card]
        return pynvml.c_nvmlMemory_t(total=total * GB, free=total * GB - used, used=used)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cards, "nvidia_cards", lambda: (0, 1))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", memory)


@pytest.mark.usefixtures("two_cards")
@pytest.mark.parametrize(
    ("gb", "visible", "is_evicted"),
    [(8, "0", False), (12, "1", False), (20, "0", True), (25, "0,1", False), (30, "0,1", True)],
)
async def test_a_command_and_a_lease_go_to_the_card_where_they_fit_best(
    stack, ollama, gb, visible, is_evicted
):
    models = {"a": ollama.config("a"), "own": {"command": COMMAND, "gpu": "main", "vram_gb": gb}}
    await stack.serve_models(gpus={"main": {}}, models=models)
    said(await stack.chat("a"))
    seen = await ok(stack.http.post("/v1/images/generations", json={"model": "own", "prompt": "A"}))
    assert (seen["cards"], not ollama.loaded) == (visible, is_evicted)

    async with client_of(stack) as client:
        await client.unload_model("own")
    said(await stack.chat("a"))

    async def granted():
        body = {"gb": gb, "priority": "foreground"}
        lease = await ok(stack.http.put("/v1/gpus/main/leases/one", json=body))
        return lease if lease["state"] == "granted" else None

    assert (await until(granted))["variables"]["CUDA_VISIBLE_DEVICES"] == visible


@pytest.mark.usefixtures("two_cards")
async def test_a_command_that_says_how_it_uses_the_cards_sees_all_of_them(stack):
    command = f'sh -c "{COMMAND} # --tensor-parallel-size 2"'
    await stack.serve_models(
        gpus={"main": {}}, models={"own": {"command": command, "gpu": "main", "vram_gb": 8}}
    )
    seen = await ok(stack.http.post("/v1/images/generations", json={"model": "own", "prompt": "A"}))
    assert seen["cards"] == "0,1"
