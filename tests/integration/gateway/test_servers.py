"""`[servers.NAME]`, and the routes with which Ollama's clients manage models."""

import asyncio

import ollama as official
import pytest

from shunter.testing import Gate, Reply, triage
from shunter_schemas import LlmQueued, LlmStarted
from tests.support.access import key
from tests.support.ollama import GB
from tests.support.stack import refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
async def serve(stack, ollama):
    clients = []

    async def serve(**config):
        servers = {"box": {"kind": "ollama", "url": ollama.url, "gpu": "main", "context": 4096}}
        await stack.serve_models(gpus={"main": {"vram_gb": 24}}, servers=servers, **config)
        url, headers = f"{stack.http.base_url}/ollama", dict(stack.http.headers)
        clients.append(official.AsyncClient(url, headers=headers))
        return clients[0]

    yield serve
    await clients[0].close()


async def names(client):
    return [model.model for model in (await client.list()).models]


async def test_every_model_is_offered_through_the_queue_also_one_that_is_new(stack, ollama, serve):
    ollama.model.when("", "Hi.")
    client = await serve()
    await stack.start("llm")
    assert await names(client) == [
        *("a:latest", "b:latest", "small:latest", "local_standard", "auto"),
        *("shunter", "shunter/app"),
    ]
    assert (await client.list()).models[2].size == 2 * GB
    ollama.weights["new:7b"] = 14 * GB
    for name in ("a", "new:7b", "NEW:7b", "auto"):
        assert said(await stack.chat(name)) == "Hi."
    assert ollama.moves[:4] == ["load a", "unload a with 0 running", "gone", "load new:7b"]
    assert {request["options"]["num_ctx"] for request in ollama.requests} == {4096}
    response = await stack.chat("smal")
    assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")


async def test_a_table_is_an_alias_or_an_override_and_a_tier_needs_none(stack, ollama, serve):
    ollama.model.when("", triage("simple_query"), schema="triage").when("", "Hi.")
    models = {"short": {"id": "ollama/b"}, "a:latest": {"context": 2048}}
    client = await serve(models=models, tiers={"local_fast": "small"})
    await stack.start("triage", "planner", "executor")
    for name in ("short", "a"):
        await client.chat(name, HI)
    assert [request["options"]["num_ctx"] for request in ollama.requests] == [4096, 2048]
    assert {each.model for each in (await stack.task()).of(LlmStarted)} == {"small"}
    assert (await client.show("short")).capabilities == ["completion", "tools"]


async def test_a_model_in_ollamas_cloud_is_neither_local_nor_free(stack, ollama, serve):
    ollama.weights = {"far:latest": 1, "alias:latest": 1, **ollama.weights}
    ollama.remote = {"far:latest", "alias:latest"}
    ollama.model.when("", "Hi.")
    await serve(models={"a": {}, "mine": {"id": "ollama/alias"}})
    assert "price" in refusal(await stack.chat("far"))[1]
    assert "runs in Ollama's cloud" in refusal(await stack.chat("mine"))[1]
    await stack.http.patch("/v1/settings", json={"cloud": "never"})
    assert "is in the cloud" in refusal(await stack.chat("far"))[1]
    assert ollama.requests == []


async def test_a_model_is_not_taken_for_local_while_its_ollama_does_not_say(
    stack, ollama, monkeypatch
):
    async def no_answer(*_):
        raise TimeoutError

    ollama.model.when("", "Hi.")
    monkeypatch.setattr("shunter.llm.providers.server.HttpServer.ask", no_answer)
    await stack.serve_models(
        models={"a": {"id": "ollama/a", "api_base": ollama.url, "attempts": 1}}
    )
    assert refusal(await stack.chat("a"))[0] == 503
    assert ollama.requests == []


async def test_a_preload_and_an_unload_wait_their_turn_and_are_true(stack, ollama, serve):
    ollama.model.when("", Reply("Done.", gate=(gate := Gate())))
    client = await serve()
    assert (await client.generate("a")).done_reason == "load"
    assert [(m.model, m.context_length) for m in (await client.ps()).models] == [("a:latest", 4096)]

    running = stack.chat("a")
    await until(lambda: gate.held)
    unload = asyncio.create_task(client.generate("a", keep_alive=0))
    await stack.seen(LlmStarted, count=3)
    assert (unload.done(), ollama.moves) == (False, ["load a"])
    gate.open()
    assert ((await unload).done_reason, ollama.loaded, said(await running)) == (
        "unload",
        {},
        "Done.",
    )
    assert (await client.chat("b", keep_alive="0s")).done_reason == "unload"
    assert ollama.moves == ["load a", "unload a with 0 running", "gone"]


async def test_ollamas_fields_are_read_in_any_case(stack, ollama, serve):
    ollama.model.when("", "Hi.")
    await serve()
    body = {"model": "a", "prompt": "Hi", "options": {"num_ctx": 9000, "mirostat": 2}}
    await stack.http.post("/ollama/api/generate", json={k.title(): v for k, v in body.items()})
    assert (ollama.requests, ollama.moves) == ([body | {"model": "a:latest"}], ["load a"])


async def test_background_work_waits_for_a_server_that_starts_after_shunter(stack, ollama, serve):
    ollama.model.when("", triage("simple_query"), schema="triage").when("", "Hi.")
    await ollama.stop()
    await serve()
    await stack.start("triage", "planner", "executor")
    tasks = [await stack.submit(priority="background", **more) for more in ({}, {"model": "b"})]
    await stack.seen(LlmQueued, count=2)
    assert (
        "can't be reached" in (await stack.http.get(f"/v1/tasks/{tasks[0]}")).json()["waiting_for"]
    )
    assert refusal(await stack.chat("a"))[0] == 503
    await ollama.start()
    assert [(await stack.finished(id)).closing.answer for id in tasks] == ["Hi.", "Hi."]


async def test_a_listener_that_manages_gains_no_other_right(stack, ollama, serve):
    await serve(listeners={"local": {"port": 1, "manage": True}})
    http = await stack.listener("local")
    assert (await http.post("/api/pull", json={"model": "c"})).is_success
    assert (await http.request("DELETE", "/api/delete", json={"model": "a"})).is_success
    names = [model["name"] for model in (await http.get("/api/tags")).json()["models"]]
    assert names == ["b:latest", "small:latest", "c:latest", "local_standard", "auto"]


async def test_a_key_cannot_copy_a_model_that_it_may_not_use(stack, serve):
    await serve()
    new = {"name": "limited", "roles": ["admin"], "models": ["mine*"]}
    token = (await stack.http.post("/v1/keys", json=new)).json()["token"]
    for route, body in (
        ("copy", {"source": "a", "destination": "mine"}),
        ("copy", {"source": "mine", "destination": "a"}),
        ("create", {"from": "a", "model": "mine"}),
    ):
        headers = {"Authorization": f"Bearer {token}"}
        response = await stack.http.post(f"/ollama/api/{route}", json=body, headers=headers)
        assert response.status_code == 403


async def test_pull_and_delete_need_admin(stack, ollama, serve):
    client = await serve()
    user = await key(stack.http, "acme", "submit", "read")
    for method, route in (("POST", "pull"), ("DELETE", "delete")):
        response = await stack.http.request(
            method, f"/ollama/api/{route}", json={"model": "a"}, headers=user
        )
        assert response.status_code == 403
    assert [step.status async for step in await client.pull("c", stream=True)][-1] == "success"
    assert (await client.delete("b")).status == "success"
    assert (await names(client))[:3] == ["a:latest", "small:latest", "c:latest"]
    assert (await stack.http.get("/ollama/api/version")).json() == {"version": "0.33.0"}
    assert ollama.moves == []


async def test_an_unload_is_true_without_a_queue_too(stack, ollama):
    await stack.serve_models(servers={"box": {"kind": "ollama", "url": ollama.url}})
    ollama.loaded["a:latest"] = 4096
    response = await stack.http.post("/ollama/api/generate", json={"model": "a", "keep_alive": 0})
    assert (response.json()["done_reason"], ollama.loaded) == ("unload", {})
