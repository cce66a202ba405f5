"""What an outside program can do in its client's NATS account, on the real server."""

import asyncio
import json

import pytest
from nats.js.errors import APIError

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.log import Conflict, new_envelope
from shunter.bus.subjects import LaneId
from shunter.local import nats_users
from shunter.local.accounts import accounts_for
from shunter_schemas import TaskRejected, TaskSubmitted
from tests.support.access import ok
from tests.support.accounts import CLIENTS, outsider
from tests.support.accounts import nats_server as nats_server
from tests.support.scripts import simple
from tests.support.waiting import until


def body(id, **fields):
    return json.dumps({"text": "Hi", "task_id": id, **fields}).encode()


def events(nc):
    return [message for message in nc.heard if message.subject.startswith("shunter.")]


def closed(nc):
    return sum(subjects.type_of(message.subject) == "task.completed" for message in events(nc))


@pytest.mark.parametrize(
    "nats_server", ["private", pytest.param("own", marks=pytest.mark.slow)], indirect=True
)
async def test_an_outsider_submits_for_and_hears_its_own_client_alone(stack, nats_server):
    await stack.run(simple("Hello."))
    for client in CLIENTS:
        await ok(stack.http.post("/v1/clients", json={"name": client}))
    urls = [await asyncio.to_thread(nats_server.url_of, client) for client in CLIENTS]
    async with outsider(urls[0], "acme") as acme, outsider(urls[1], "9-lives") as other:
        inbox, forged = "shunter.submit.acme", "shunter.log.{}.forged.plan.task.completed.all"
        await other.request("shunter.submit.9-lives", body("theirs"), timeout=10)
        replies = [forged.format("9-lives"), "shunter.submit.9-lives", "$KV.shunter-access.key.a.b"]
        replies += ["shunter.stored.9-lives.forged.plan.task.completed.all"]
        for n, reply in enumerate(replies):
            await acme.publish(inbox, body(f"t{n}", client="9-lives"), reply=reply)
        schedule = {"Nats-Schedule": "@at 2020-01-01T00:00:00Z", "Nats-Schedule-Target": replies[0]}
        for headers in ({"Nats-Rollup": "all"}, schedule):
            with pytest.raises(APIError):
                await acme.jetstream().publish(inbox, body("refused"), headers=headers)
        for subject in (*replies, forged.format("acme"), "$JS.API.STREAM.PURGE.SHUNTER_LOG"):
            await acme.publish(subject, body("refused"))
        for subject in ("shunter.log.9-lives.>", "shunter.stored.>", "shunter.submit.*"):
            await acme.subscribe(subject)
        await until(lambda: len(acme.errors) == 9 and (closed(acme), closed(other)) == (4, 1))

        # An append that loses its race is published on the log's own subjects, but never stored.
        lost = new_envelope(
            TaskSubmitted(text="Lost"), LaneId("acme", "t0", "plan"), 1, "test", None
        )
        with pytest.raises(Conflict):
            await stack.log.append(lost, after=0)
        await acme.publish(inbox, b"{}")
        await until(lambda: TaskRejected.type in events(acme)[-1].subject)

        for client, nc in zip(CLIENTS, (acme, other), strict=True):
            stored = [(e.seq, e.subject) async for e in stack.log.read(subjects.events(client))]
            del stored[0]  # The client's addition.
            assert [(int(m.headers["Nats-Sequence"]), m.subject) for m in events(nc)] == stored
        assert len(other.heard) - len(events(other)) == 1  # The reply to its own request.
        scopes = {(e.client, e.subject[:9]) for e in await stack.history() if e.lane != "change"}
        own = {("acme", scope) for scope in ("t0", "t1", "t2", "t3", "_rejected")}
        assert scopes == {("9-lives", "theirs"), *own}
        assert (await stack.log.js.stream_info("KV_shunter-access")).state.messages == 2


async def test_a_user_outlives_others_changes_until_it_is_revoked(log, nats_server):
    folder, change = nats_server.folder, asyncio.to_thread
    url = await change(nats_users.grant, folder, "default")
    async with outsider(url, "default") as nc:
        await change(nats_users.grant, folder, "acme")
        assert await change(nats_users.revoke, folder, "acme")
        assert not await change(nats_users.revoke, folder, "acme")
        async with outsider(nats_server.submit_url, "default") as submitter:
            for each in (nc, submitter):
                await each.jetstream().publish("shunter.submit.default", body("t"))
            await log.append(
                new_envelope(
                    TaskSubmitted(text="Hi"), LaneId("default", "t", "plan"), 1, "test", None
                ),
                0,
            )
            await until(lambda: events(nc))
            assert (len(submitter.errors), events(submitter)) == (1, [])

        await change(nats_users.revoke, folder, "default")
        await until(lambda: nc.is_closed)
    assert await change(nats_users.grant, folder, "default") != url


def test_two_clients_never_share_a_password():
    with pytest.raises(SetupError, match="would share"):
        accounts_for(["a-b", "A_B"])
