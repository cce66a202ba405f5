import asyncio
from datetime import UTC, datetime
from itertools import count, islice

import pytest

from shunter.bus import streams
from shunter.bus.buckets import Bucket
from shunter.client import Client, ShunterError
from shunter.testing import call
from shunter_schemas import ApprovalDecided, LlmStarted, TaskClosed, TaskRejected, TaskSubmitted
from tests.support.access import Bearer, acting, items, key, ok, submit
from tests.support.scripts import doing, simple
from tests.support.stack import TOKEN, sse, take
from tests.support.waiting import until


async def status(request):
    return (await request).status_code


async def test_a_token_is_shown_once_and_stored_nowhere(stack):
    http, once = await stack.gateway(), {"Idempotency-Key": "k"}
    made = Bearer(await ok(http.post("/v1/keys", json={"name": "ci"}, headers=once)))
    again = await http.post("/v1/keys", json={"name": "ci"}, headers=once)
    assert (again.status_code, made.id in again.text) == (409, True)
    await submit(http, made, f"My key is {made.token}")

    (listed,) = await items(http, "/v1/keys")
    assert (listed["client"], listed["roles"]) == ("default", ["submit", "read"])
    assert not {"token", "digest"} & listed.keys()
    (stored,) = await Bucket(stack.log.js, streams.ACCESS).changes(">")
    assert made.token[-48:].encode() not in stored.value
    assert (await stack.history()).one(TaskSubmitted).text == "My key is [redacted]"
    guessed = {"Authorization": f"Bearer {made.token[:-48]}{'0' * 48}"}
    assert await status(http.get("/v1/clients", headers=guessed)) == 401

    for body, cause in [
        ({"name": "a.b"}, "not a valid id"),
        ({"name": "a", "roles": []}, "at least one role"),
        ({"name": "a", "roles": ["root"]}, "'submit', 'read', 'approve' or 'admin'"),
        ({"name": "a", "client": "nobody"}, 'no client "nobody"'),
        ({"name": "a", "client": "default", "service": True}, "either service or client"),
    ]:
        refusal = await http.post("/v1/keys", json=body)
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (422, True)


async def test_revoking_a_key_or_disabling_its_client_ends_its_streams_on_every_replica(stack):
    stack.tune(sse_ping=0.05, revocation_check=0.05)
    http, other = await stack.gateway(), await stack.gateway()
    await stack.start("triage")
    first, second = await key(http, "acme"), await key(http, "acme")
    async with (
        sse(other, "/v1/events?type=task.*", headers=first) as one,
        sse(other, "/v1/events?type=task.submitted", headers=second) as two,
    ):
        await ok(http.delete(f"/v1/keys/{first.id}"))
        assert [frame async for frame in one] == []
        assert await status(other.get("/v1/clients", headers=first)) == 401
        await submit(other, second)
        await take(two, 1)

        await ok(http.patch("/v1/clients/acme", json={"enabled": False}))
        assert [frame async for frame in two] == []
    assert await status(other.get("/v1/clients", headers=second)) == 401
    assert await status(http.post("/v1/clients", json={"name": "acme"})) == 409
    await stack.log.nc.publish("shunter.submit.acme", b'{"text": "Hi"}')
    await stack.seen(TaskRejected)
    assert "is disabled" in (await stack.history()).one(TaskRejected).reason

    await ok(http.patch("/v1/clients/acme", json={"enabled": True}))
    answers = [await status(other.get("/v1/clients", headers=each)) for each in (first, second)]
    assert answers == [401, 200]
    assert await status(http.patch("/v1/clients/default", json={"enabled": False})) == 409


async def test_a_keys_priority_is_a_ceiling(stack, tmp_path):
    (folder := tmp_path / "actions").mkdir()
    (folder / "greet.md").write_text("---\ndescription: Greets.\n---\nGreet.\n")
    stack.configure(actions_dir=folder)
    http = (await stack.run(simple("Hi."))).http
    batch = await key(http, "acme", "submit", priority="background")
    chat = {"model": "auto", "messages": [{"role": "user", "content": "Hi"}]}
    admin = await key(http, "acme", "admin", priority="background")
    others = await submit(http, await key(http, "acme"))
    fork = await ok(http.post(f"/v1/tasks/{others}/fork", json={"at": 0}, headers=batch))
    assert (await stack.history(fork["id"])).one(TaskSubmitted).priority == "background"
    for path, body in (("schedules", {"text": "Hi", "cron": "0 9 1 1 *"}), ("keys", {"name": "b"})):
        made = http.post(f"/v1/{path}", json=body | {"priority": "foreground"}, headers=admin)
        assert (await ok(made))["priority"] == "background"
    for named in (None, "foreground"):
        fields = {"priority": named} if named else {}
        action = http.post("/v1/actions/greet", json={"input": "Hi", **fields}, headers=batch)
        for id in (await submit(http, batch, **fields), (await ok(action))["task"]):
            assert (await stack.history(id)).one(TaskSubmitted).priority == "background"
        headers = batch | ({"X-Shunter-Priority": named} if named else {})
        reply = await http.post("/v1/chat/completions", json=chat, headers=headers)
        history = await stack.history(reply.headers["X-Shunter-Call"])
        assert (history[0].client, history.one(LlmStarted).priority) == ("acme", "background")

    def python_client():
        with Client(str(http.base_url), batch.token) as shunter:
            return shunter.submit("Hi")

    history = await stack.history(await asyncio.to_thread(python_client))
    assert history.one(TaskSubmitted).priority == "background"


@pytest.mark.slow
async def test_only_a_service_key_or_the_admin_token_is_believed_about_the_approver(stack):
    http = (await stack.run(doing(call("ask_user", question="Which?")))).http
    own, service = await key(http, "acme"), await key(http, None, "approve")
    for headers, approver, recorded in [
        (own, "kim", f"key {own.id} (bot), for kim"),
        (own, "k" * 200, f"key {own.id} (bot), for {'k' * 200}"[:200]),
        (own, None, f"key {own.id} (bot)"),
        (acting("acme", service), "kim", "kim"),
        (acting("acme", service), None, f"key {service.id} (bot-1)"),
    ]:
        id = await submit(http, own)
        (asked,) = await until(lambda: items(http, "/v1/approvals?state=pending", own))
        body = {"answer": "That.", "approver": approver}
        await ok(http.post(f"/v1/approvals/{asked['id']}", json=body, headers=headers))
        assert (await stack.history(id)).one(ApprovalDecided).by == recorded


async def test_a_service_key_acts_for_any_client_and_follows_all(stack):
    def follow(token, count, client=None, **filters):
        with Client(str(http.base_url), token, client=client) as shunter:
            followed = islice(shunter.follow(after=0, **filters), count)
            return [(event.client, event.type) for _, event in followed]

    http = (await stack.run(simple("Hi."))).http
    service, clients = await key(http, None, "submit", "read"), ["a", "b", "default"]
    async with sse(http, "/v1/events?type=task.comp*", headers=service) as live:
        for client in clients:
            await ok(http.post("/v1/clients", json={"name": client}))
            await submit(http, acting(client, service))
            assert (await anext(live))[2]["client"] == client

    ends = ["task.submitted", "task.completed"]
    for token, options, expected in [
        (service.token, {}, clients),
        (service.token, {"client": "b"}, ["b"]),
        (service.token, {"clients": ["default", "b"]}, ["b", "default"]),
        (TOKEN, {}, ["default"]),
        (TOKEN, {"all_clients": True}, clients),
    ]:
        followed = await asyncio.to_thread(follow, token, 2 * len(expected), types=ends, **options)
        assert followed == [(client, type) for client in expected for type in ends]
    with pytest.raises(ShunterError, match=r'Did you mean "task\.completed"'):
        await asyncio.to_thread(follow, TOKEN, 1, types=["task.complete"])

    for headers, expected in [(service, 400), (acting("c", service), 403), (acting("*"), 422)]:
        assert await status(http.get("/v1/schedules", headers=headers)) == expected
    assert await status(http.get("/v1/keys", headers=service)) == 403


async def test_each_admin_reaches_as_far_as_its_place(stack):
    http = await stack.gateway()
    own, service = await key(http, "default"), await key(http, None)
    budget, numbers = {"monthly_budget_usd": 1000}, count()
    for method, path, body, least in [
        ("PATCH", "settings", {"max_goals": 2, "model_preference": "economy"}, own),
        ("PATCH", "settings?project=app", {"require_approval": []}, own),
        ("POST", "keys", {"name": "k", "roles": ["admin"]}, own),
        ("PATCH", "settings", budget, service),
        ("PATCH", "settings?project=app", budget, service),
        ("PATCH", "settings", {"monthly_budget_usd": None}, service),
        ("PATCH", "settings", {"approval_threshold_usd": 9}, service),
        ("PATCH", "settings", {"agents": {"jules": {"enabled": True}}}, service),
        ("POST", "keys", {"name": "k", "allow_spending": True}, service),
        ("POST", "clients", {"name": "new"}, service),
        ("POST", "keys", {"name": "k", "service": True}, None),
        ("PUT", "projects/new", {"path": "/srv/new"}, None),
    ]:
        callers = [own, service, None]
        for caller in callers:
            headers = acting("default", caller or {}) if caller is not own else own
            if path == "keys":
                body = body | {"name": f"k{next(numbers)}"}
            response = await http.request(method, f"/v1/{path}", json=body, headers=headers)
            allowed = callers.index(caller) >= callers.index(least)
            assert response.is_success if allowed else response.status_code == 403, (body, caller)

    assert await status(http.patch("/v1/settings", json={"max_goals": 1}, headers=service)) == 403
    assert await status(http.delete(f"/v1/keys/{service.id}", headers=own)) == 404
    assert {each["source"] for each in await items(http, "/v1/settings")} == {"default"}
    assert {"name": "app", "source": "config", "table": None} in await items(
        http, "/v1/projects", own
    )


@pytest.mark.slow
async def test_a_client_cannot_approve_its_way_past_its_budget(paid):
    stack = await paid(simple("Hi."), monthly_budget_usd=0)
    http = stack.http
    own = await key(http, "acme")
    id = await submit(http, own)
    (asked,) = await until(lambda: items(http, "/v1/approvals?state=pending", own))
    path, more = f"/v1/approvals/{asked['id']}", {"allowance_usd": 1000}
    for body in ({"decision": "approve"}, {"decision": "edit", "arguments": more}):
        refusal = await http.post(path, json=body, headers=own)
        assert (refusal.status_code, "allow_spending" in refusal.text) == (403, True)

    trusted = await key(http, "acme", "approve", allow_spending=True)
    await ok(http.post(path, json={"decision": "approve"}, headers=trusted))
    assert (await stack.finished(id)).closing.answer == "Hi."
    await submit(http, own)
    (asked,) = await until(lambda: items(http, "/v1/approvals?state=pending", own))
    await ok(http.post(f"/v1/approvals/{asked['id']}", json={"decision": "reject"}, headers=own))
    await stack.seen(TaskClosed, count=2)


async def test_no_reply_gives_a_key_that_only_submits_what_others_have_written(stack):
    http = (await stack.run(simple("About kingfishers."))).http
    drop = await key(http, "default", "submit")
    told = {"state": {"pin": "kingfisher"}, "metadata": {"of": "kingfisher"}}
    await stack.turn("A kingfisher", **told)
    schedule = {"id": "s", "text": "Hi", "at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"}
    await ok(http.post("/v1/schedules", json=schedule))
    await stack.seen(TaskSubmitted, count=2)
    await stack.stop("llm")
    await stack.submit("A kingfisher", task_id="heron", conversation="c", **told)

    replies = [
        await http.put("/v1/conversations/c", json={}, headers=drop),
        await http.post("/v1/schedules", json=schedule, headers=drop),
        await http.delete("/v1/conversations/c", headers=drop),
    ]
    assert [reply.status_code for reply in replies] == [200, 201, 409]
    assert not any("heron" in reply.text for reply in replies)
    assert replies[1].json()["last_task"] is None
    replies += [
        await http.post("/v1/tasks/heron/fork", json={"at": 0}, headers=drop),
        await http.post("/v1/tasks/heron/cancel", headers=drop),
        await http.post("/v1/tasks", json={"task_id": "heron", "text": "Hi"}, headers=drop),
    ]
    assert [reply.status_code for reply in replies[3:]] == [202, 202, 409]
    assert not any("kingfisher" in reply.text for reply in replies)
