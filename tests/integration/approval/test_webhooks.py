"""Events that are posted to outside services."""

import asyncio
import base64
import hmac
import json
import re
from collections import Counter

import pytest
from starlette.responses import Response

from shunter.ailog.retention import sweep as retention
from shunter.bus import subjects
from shunter.testing import call
from tests.support.access import items, key, submit
from tests.support.loopback import Loopback
from tests.support.scripts import ANSWER, doing, errands
from tests.support.servers import new_folder
from tests.support.waiting import until

KEY = b"a key of twenty-four b.."


@pytest.fixture
async def receiver(tmp_path, monkeypatch):
    """It answers with its `statuses`, and then with 204."""

    async def handle(request):
        server.received.append((request.url.path, request.headers, await request.body()))
        return Response(status_code=server.statuses.pop(0) if server.statuses else 204)

    monkeypatch.setenv("HOOK_SECRET", f"whsec_{base64.b64encode(KEY).decode()}")
    server = await Loopback(new_folder(tmp_path / "ports"), handle).start()
    server.received, server.statuses = [], []
    server.table = lambda path, **more: (
        {"url": server.url + path, "secret_env": "HOOK_SECRET"} | more
    )
    yield server
    await server.stop()


async def test_a_webhook_is_signed_and_sent_again_until_it_is_taken(stack, receiver):
    receiver.statuses, received = [500], receiver.received
    stack.configure(webhook=receiver.table("/"))
    await stack.run(doing(call("notify_user", note="Hot 🐝"), call("ask_user", question="Red?")))
    id = await stack.submit()
    await until(lambda: len(received) == 3)

    for _, headers, body in received:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
    assert sorted(Counter(headers["webhook-id"] for _, headers, _ in received).values()) == [1, 2]
    messages = [json.loads(body) for *_, body in received]
    assert {(m["type"], m["data"]["task"], m["data"]["description"]) for m in messages} == {
        ("approval.noted", id, "Hot 🐝"),
        ("approval.requested", id, "Red?"),
    }

    await stack.stop("approval")
    stack.configure(webhook=None)
    await stack.start("approval")
    queues = await stack.log.js.consumers_info(subjects.LOG)
    assert not [queue for queue in queues if queue.name.startswith("webhook")]


async def test_each_webhook_hears_the_events_that_it_chose_of_its_own_client(stack, receiver):
    own = receiver.table("/acme", events=["task.completed", "key.*"])
    stack.configure(
        webhook=receiver.table("/all", events="task.completed", per_client={"acme": own})
    )
    await stack.run(errands())
    acme = await key(stack.http, "acme")
    await submit(stack.http, acme, task_id="theirs")
    await stack.submit(task_id="ours")
    await until(lambda: len(receiver.received) == 4)

    heard = [(path, json.loads(body)) for path, _, body in receiver.received]
    assert {(path, m["type"], m["data"]["task"], m["data"].get("answer")) for path, m in heard} == {
        ("/all", "task.completed", "ours", ANSWER),
        ("/all", "task.completed", "theirs", ANSWER),
        ("/acme", "task.completed", "theirs", ANSWER),
        ("/acme", "key.added", None, None),
    }
    assert acme.token.encode() not in b"".join(body for *_, body in receiver.received)
    assert "acme" not in (await stack.http.get("/metrics")).text


@pytest.mark.slow
async def test_a_delivery_that_was_given_up_is_shown_and_sent_again(stack, system, receiver):
    async def given_up():
        found = await items(stack.http, "/v1/webhook-deliveries", acme)
        return [each for each in found if not each["next_at"]]

    async def taken():
        return not await items(stack.http, "/v1/webhook-deliveries")

    receiver.statuses = [503]
    stack.tune(webhook_patience=0.001, webhook_poll=0.05)
    stack.configure(webhook={"per_client": {"acme": receiver.table("/", events="task.completed")}})
    await stack.run(errands())
    acme, rival = await key(stack.http, "acme"), await key(stack.http, "rival")
    id = await submit(stack.http, acme)
    (failed,) = await until(given_up)
    assert (failed["task"], failed["attempts"], failed["error"]) == (id, 1, "HTTP 503")

    resend = f"/v1/webhook-deliveries/{failed['id']}/resend"
    assert await items(stack.http, "/v1/webhook-deliveries", rival) == []
    assert (await stack.http.post(resend, headers=rival)).status_code == 404
    system.env |= {"SHUNTER_URL": str(stack.http.base_url), "SHUNTER_TOKEN": acme.token}
    listed = await asyncio.to_thread(system.shunter, "webhook", "list")
    assert re.search(f"{failed['id']}.*given up +HTTP 503", listed.stdout)
    assert (
        await asyncio.to_thread(system.shunter, "webhook", "resend", failed["id"])
    ).returncode == 0
    await until(taken)
    assert [headers["webhook-id"] for _, headers, _ in receiver.received] == [failed["id"]] * 2


@pytest.mark.slow
async def test_a_full_log_keeps_what_a_webhook_has_yet_to_get(
    stack, receiver, postgres_url, monkeypatch
):
    async def noted(self, **which):
        await purge(self, **which)
        sweeps.append(await self._archive.has(("default", id)))

    purge, sweeps = retention.Retention._purge, []
    monkeypatch.setattr(retention, "TIGHT", 0)
    monkeypatch.setattr(retention.Retention, "_purge", noted)
    stack.configure(postgres_url=postgres_url, webhook=receiver.table("/", events="task.completed"))
    stack.tune(retire_grace=0.1, retention_sweep=0.05)
    await stack.run(errands())
    await stack.stop("approval")
    await stack.finished(id := await stack.submit())
    await stack.start("ailog")
    await until(lambda: sum(sweeps) > 10)
    assert not await stack.log.retired("default", id)

    await stack.start("approval")
    await until(lambda: receiver.received)
    await until(lambda: stack.log.retired("default", id))
