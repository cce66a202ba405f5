"""Who makes a call: listeners, the limits of keys, and the record of who used what."""

from datetime import UTC, datetime, timedelta

import pytest

from shunter.calling.outcomes import Outcomes
from shunter.testing import ScriptedModel, call
from shunter_schemas import LlmStarted, TaskSubmitted
from tests.support.access import acting, items, key, ok, submit
from tests.support.scripts import direct
from tests.support.stack import PRICED, refusal, said
from tests.support.waiting import until

pytestmark = pytest.mark.slow

HI = {"messages": [{"role": "user", "content": "Hi"}]}
APP = "https://app.example"


@pytest.fixture
def serve(stack, postgres_url, redis_server):
    async def serve(model=None, **config):
        stack.use(model or ScriptedModel().when("", "Hi."))
        free = dict(stack.config.models["scripted"].model_dump(exclude_unset=True))
        models = {"free": free, "other": free, "paid": free | PRICED}
        stack.configure(
            models=models, postgres_url=postgres_url, redis_url=redis_server.url, **config
        )
        await stack.run()

    return serve


def chat(http, model, headers=None):
    return http.post("/v1/chat/completions", json={"model": model, **HI}, headers=headers)


async def test_a_listener_has_the_free_models_alone_and_its_own_client(stack, serve):
    await serve(listeners={"lan": {"port": 1, "client": "home", "priority": "background"}})
    await ok(stack.http.post("/v1/clients", json={"name": "home"}))
    http = await stack.listener("lan")
    assert ((await http.head("/")).status_code, (await http.get("/")).text) == (
        200,
        "Ollama is running",
    )
    listed = (await ok(http.get("/api/tags")))["models"]
    assert [model["name"] for model in listed] == ["free", "other", "local_standard", "auto"]
    assert said(await chat(http, "free", {"X-Shunter-Priority": "foreground"})) == "Hi."
    assert (
        "Hi." in (await http.post("/api/chat", json={"model": "auto", "stream": False, **HI})).text
    )
    request = next(each for each in await stack.history() if each.type == "llm.started")
    assert (request.client, request.data.priority) == ("home", "background")
    assert {each.caller for each in (await stack.history()).of(LlmStarted)} == {"lan"}

    admin = dict(stack.http.headers)
    assert refusal(await chat(http, "paid", admin))[0] == 403
    assert refusal(await chat(http, "free", acting("default")))[0] == 403
    pull = await http.post("/api/pull", json={"model": "x"}, headers=admin)
    assert (pull.status_code, "listeners.lan.manage = true" in pull.text) == (403, True)
    for path in ("/v1/tasks", "/v1/keys", "/ui/", "/metrics", "/openapi.json", "/readyz"):
        assert (await http.get(path, headers=admin)).status_code == 404


async def test_a_listener_checks_the_host_and_the_origin(stack, serve):
    await serve(listeners={"lan": {"port": 1}}, cors_origins=[APP])
    http = await stack.listener("lan")
    for header, allowed, refused in [
        (
            "Host",
            ["localhost:1", "box.local", "192.168.1.9:1", "[::1]:1"],
            ["evil.example", "localhost.evil.example", "["],
        ),
        (
            "Origin",
            ["http://localhost:3000", "vscode-webview://x", APP],
            ["null", "http://localhost.evil.example", f"{APP}.evil.example"],
        ),
    ]:
        statuses = [
            (await chat(http, "free", {header: v})).status_code for v in (*allowed, *refused)
        ]
        assert statuses == [200] * len(allowed) + [403] * len(refused)


async def test_only_a_listed_origin_may_read_the_api_and_none_the_pages(stack, serve):
    await serve(cors_origins=[APP])

    async def allowed(path, origin):
        asked = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        asked["Access-Control-Request-Headers"] = "authorization"
        return (await stack.http.options(path, headers=asked)).headers.get(
            "access-control-allow-origin"
        )

    assert await allowed("/v1/chat/completions", APP) == APP
    assert await allowed("/v1/chat/completions", "https://evil.example") is None
    assert await allowed("/ui/", APP) is None
    assert (await chat(stack.http, "free", {"Origin": APP})).headers[
        "access-control-allow-origin"
    ] == APP


async def test_calls_and_tasks_are_booked_to_their_key(with_ailog, stack, serve):
    await serve(direct().when("", "Hi."))
    editor = await key(stack.http, "acme", "submit", "read", name="editor")
    await chat(stack.http, "free", editor | {"X-Shunter-Agent": "complete"})
    await chat(stack.http, "paid")
    await stack.finished(await submit(stack.http, editor))

    async def logged():
        rows = await items(stack.http, "/v1/ai-log")
        started = (await stack.history()).of(LlmStarted)
        return len(rows) == len(started) and all(r["status"] == "success" for r in rows) and rows

    *of_task, admins, editors = await until(logged)
    assert {(row["caller"], row["client"]) for row in of_task} == {("editor", "acme")}
    assert (admins["caller"], editors["caller"], editors["agent"]) == (
        "admin",
        "editor",
        "complete",
    )
    assert await items(stack.http, "/v1/ai-log?caller=editor&agent=complete") == [editors]
    assert await items(stack.http, "/v1/ai-log?caller=admin", editor) == []
    assert await items(stack.http, "/v1/ai-log", acting("default")) == [admins]

    use = {each["caller"]: each for each in (await ok(stack.http.get("/v1/costs")))["by_caller"]}
    rows = [*of_task, editors]
    assert (use["editor"]["calls"], use["editor"]["cost_usd"], use["admin"]["cost_usd"]) == (
        len(rows),
        0,
        0.003,
    )
    assert use["editor"]["prompt_tokens"] == sum(row["prompt_tokens"] for row in rows)
    assert use["editor"]["gpu_seconds"] == sum(row["duration_ms"] for row in rows) / 1000
    assert (await ok(stack.http.get("/v1/costs", headers=editor)))["by_caller"] == [use["editor"]]


async def test_a_keys_models_bind_its_calls_its_tasks_and_its_schedules(stack, serve):
    model = direct().when(lambda prompt: prompt.tool_results, "Done.")
    model.when("Later", call("schedule_task", text="Again", cron="* * * * * *")).when("", "Hi.")
    tiers = {"local_fast": "free", "local_standard": "other"}
    await serve(model, tiers=tiers, settings={"require_approval": []})
    limited = await key(stack.http, "acme", models=["oth*"])
    status, message = refusal(await chat(stack.http, "free", limited))
    assert (status, "oth*" in message) == (403, True)
    listed = (await ok(stack.http.get("/v1/models", headers=limited)))["data"]
    assert [each["id"] for each in listed] == ["other", "local_standard", "auto"]
    assert (
        await stack.http.post("/v1/keys", json={"name": "way-round"}, headers=limited)
    ).status_code == 403

    assert said(await chat(stack.http, "auto", limited)) == "Hi."
    await stack.finished(await submit(stack.http, limited, "Later"))
    await stack.seen(TaskSubmitted, count=2)
    history = await stack.history()
    assert {each.caller.models for each in history.of(TaskSubmitted)} == {("oth*",)}
    assert {each.model for each in history.of(LlmStarted)} == {"other"}


async def test_a_key_and_the_whole_system_have_budgets(stack, serve):
    await serve(system_budget_usd=0.305)
    small = await key(stack.http, "acme", name="small", monthly_budget_usd=0.302)
    assert said(await chat(stack.http, "paid", small)) == "Hi."
    response = await chat(stack.http, "paid", small)
    assert (response.status_code, response.json()["error"]["code"]) == (402, "insufficient_quota")
    assert 'key "small"' in refusal(response)[1]
    assert said(await chat(stack.http, "paid")) == "Hi."
    assert "the whole system" in refusal(await chat(stack.http, "paid"))[1]
    assert said(await chat(stack.http, "free", small)) == "Hi."


async def test_a_keys_rate_is_shared_by_gateways_and_it_expires(stack, serve):
    await serve()
    slow, second = await key(stack.http, "acme", requests_per_minute=2), await stack.gateway()
    await chat(stack.http, "free", slow)
    await submit(second, slow)
    response = await chat(stack.http, "free", slow)
    assert (response.status_code, 0 < int(response.headers["retry-after"]) <= 60) == (429, True)
    await ok(stack.http.get("/v1/models", headers=slow))

    soon = (datetime.now(UTC) + timedelta(seconds=3)).isoformat()
    brief = await key(stack.http, "acme", expires_at=soon)

    async def expired():
        return (await stack.http.get("/v1/models", headers=brief)).status_code == 401

    assert not await expired()
    await until(expired)
    assert (
        await stack.http.post("/v1/keys", json={"name": "late", "expires_at": soon})
    ).status_code == 422


async def test_a_stored_response_is_its_keys_alone(stack, serve):
    await serve()
    own, others = [await key(stack.http, "acme"), await key(stack.http, "acme")]
    body = {"model": "free", "input": "Hi"}
    id = (await ok(stack.http.post("/v1/responses", json=body, headers=own)))["id"]
    for headers, statuses in ((others, (404, 400)), (own, (200, 200))):
        read = await stack.http.get(f"/v1/responses/{id}", headers=headers)
        more = await stack.http.post(
            "/v1/responses", json=body | {"previous_response_id": id}, headers=headers
        )
        assert (read.status_code, more.status_code) == statuses


async def test_a_call_ends_although_the_gateway_has_missed_its_outcome(stack, serve, monkeypatch):
    async def lose(self, message):
        lost.append(message.subject)

    lost = []
    monkeypatch.setattr(Outcomes, "_hear", lose)
    stack.tune(outcome_look=0.05)
    await serve()
    assert said(await chat(stack.http, "free")) == "Hi."
    await until(lambda: len(lost) == 1)
