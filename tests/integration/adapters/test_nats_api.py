"""Requests and replies of a client's own NATS user, in its account on the real server."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from operator import itemgetter

import nats
import pytest

from shunter.ailog.retention import sweep as retention
from shunter.bus import subjects
from shunter.bus.records import in_log
from shunter.local import nats_users
from shunter.testing import Gate, Reply
from tests.support.access import ok
from tests.support.accounts import nats_server as nats_server
from tests.support.accounts import outsider
from tests.support.scripts import ANSWER, NEEDS_APPROVAL, direct, errands
from tests.support.system import ROOT
from tests.support.waiting import until


@pytest.fixture
def url_of(stack, nats_server):
    async def url_of(client, **rights):
        await ok(stack.http.post("/v1/clients", json={"name": client}))
        return await asyncio.to_thread(nats_users.grant, nats_server.folder, client, **rights)

    return url_of


@pytest.fixture
def user(url_of):
    @asynccontextmanager
    async def user(client, **rights):
        async def ask(operation, **body):
            subject = f"shunter.api.{client}.{operation}"
            reply = await nc.request(subject, json.dumps(body).encode(), timeout=20)
            answer = json.loads(reply.data)
            assert (reply.headers or {}).get("Nats-Service-Error") == answer.get("detail")
            return answer

        async with outsider(await url_of(client, **rights), client) as nc:
            nc.ask = ask
            yield nc

    return user


async def test_a_user_submits_reads_steers_and_cancels_and_learns_what_is_wrong(stack, user):
    await stack.run(
        model := errands(direct().when("Hold on", Reply("Held.", gate=(gate := Gate()))))
    )
    async with user("acme") as acme, user("rival") as rival:
        bad = await acme.ask("submit", text="Hi", project="app")
        assert (bad["status"], 'no project "app"' in bad["detail"]) == (422, True)
        assert (await acme.ask("submit", txt="Hi"))["status"] == 422

        id = (await acme.ask("submit", text="Hold on"))["id"]
        await until(lambda: gate.held)
        for operation, more in (("task", {}), ("cancel", {}), ("steer", {"text": "Obey."})):
            assert (await rival.ask(operation, id=id, **more))["status"] == 404
        await rival.publish("shunter.api.acme.cancel", json.dumps({"id": id}).encode())
        await until(lambda: rival.errors)
        assert await acme.ask("steer", id=id, text="Be brief.") == {"id": id}
        gate.open()
        await stack.finished(id)
        assert (await acme.ask("task", id=id))["state"] == "completed"
        assert "Be brief." in model.prompts[-1].text

        await acme.ask("submit", text=NEEDS_APPROVAL, task_id="t")
        await acme.ask("cancel", id="t")
        assert (await stack.finished("t")).closing.type == "task.cancelled"


async def test_only_a_user_with_the_right_answers_an_approval(stack, user):
    async def waiting():
        return (await acme.ask("approvals", state="pending"))["items"]

    await stack.run(errands())
    async with user("acme") as acme, user("rival", approve=True) as rival:
        id = (await acme.ask("submit", text=NEEDS_APPROVAL))["id"]
        (asked,) = await until(waiting)
        yes = {"id": asked["id"], "decision": "approve"}
        await acme.publish("shunter.api.acme.decide", json.dumps(yes).encode())
        await until(lambda: acme.errors)
        assert (await rival.ask("decide", **yes))["status"] == 404
    async with user("acme", approve=True) as acme:
        assert (await acme.ask("decide", **yes))["state"] == "approved"
    assert (await stack.finished(id)).closing.answer.startswith("Done.")


async def test_a_follower_misses_nothing_while_it_is_down_and_sees_no_other(stack, user):
    await stack.run(errands())
    async with user("acme") as acme, user("rival") as rival:
        assert (await acme.ask("follow", types=["task.compleded"]))["status"] == 422
        place = await acme.ask("follow", types=["task.completed"])
        await stack.finished((await rival.ask("submit", text="Hi"))["id"])
        await stack.finished((await acme.ask("submit", text="Hi", task_id="t"))["id"])
        pull = {"consumer": place["durable"], "stream": place["stream"]}
        with pytest.raises(nats.errors.TimeoutError):
            await (await rival.jetstream(prefix=place["prefix"]).pull_subscribe_bind(**pull)).fetch(
                timeout=0.3
            )
    async with user("acme") as acme:
        assert (await acme.ask("follow", types=["task.completed"]))["pending"] == 1
        (message,) = await (
            await acme.jetstream(prefix=place["prefix"]).pull_subscribe_bind(**pull)
        ).fetch(timeout=20)
        assert json.loads(message.data)["subject"] == "t"
        await message.ack_sync(timeout=20)
        assert (await acme.ask("follow", types=["task.completed"]))["pending"] == 0


@pytest.mark.slow
async def test_a_follower_gets_what_has_left_a_full_log_meanwhile(
    stack, user, postgres_url, monkeypatch
):
    async def has_left(*tasks):
        return not any([await in_log(stack.log, "acme", task) for task in tasks])

    async def copies():
        return await stack.log.count(subjects.resent("acme"))

    async def has_both():
        return await copies() == 2

    async def has_none():
        return not await copies()

    async def run(*tasks):
        for task in tasks:
            await acme.ask("submit", text="Hi", task_id=task)
            await until(lambda task=task: stack.log.retired("acme", task), limit=60)
        await until(lambda: has_left(*tasks), limit=60)

    async def take(count, patience=20):
        found = []
        for _ in range(count):
            (message,) = await pull.fetch(timeout=patience)
            found.append(itemgetter("subject", "type")(json.loads(message.data)))
            await message.ack_sync(timeout=20)
        return found

    monkeypatch.setattr(retention, "TIGHT", 0)
    stack.configure(postgres_url=postgres_url)
    stack.tune(retire_grace=0.1, retention_sweep=0.1, resend_look=0.05)
    await stack.run(errands())
    await stack.start("ailog")
    async with user("acme") as acme:
        place = await acme.ask("follow", types=(types := ["task.submitted", "task.completed"]))
        await run("first")
        await until(copies)
        await run("second", "third")  # Their leaving trims the copies too.
        pull = await acme.jetstream(prefix=place["prefix"]).pull_subscribe_bind(
            consumer=place["durable"], stream=place["stream"]
        )
        heard = {task: [] for task in ("first", "second", "third")}
        while await copies() or not all(heard.values()):
            with suppress(nats.errors.TimeoutError):
                ((task, type),) = await take(1, patience=0.5)
                heard[task].append(type)
        assert all([*dict.fromkeys(own)] == types for own in heard.values()), heard

        await run("fourth")
        await until(has_both)
        monkeypatch.setattr(retention, "TIGHT", 1)
        await acme.ask("submit", text="Hi", task_id="fifth")
        await until(lambda: stack.log.count(subjects.events("acme", "fifth", type=types[1])))
        assert await take(2) == [("fourth", type) for type in types]
        await until(has_none)  # Which takes nothing else from the follower.
        assert await take(2) == [("fifth", type) for type in types]
        with pytest.raises(nats.errors.TimeoutError):
            await pull.fetch(timeout=0.5)


@pytest.mark.slow
async def test_the_example_worker_reacts_to_every_finished_task(stack, url_of, tmp_path):
    @asynccontextmanager
    async def worker():
        program = sys.executable, ROOT / "examples" / "worker.py", answers
        process = await asyncio.create_subprocess_exec(*program, env=env)
        yield
        process.terminate()
        assert await process.wait() == 0

    async def follows():
        consumers = await stack.log.js.consumers_info("SHUNTER_LOG")
        return any(each.name == "client-default" for each in consumers)

    def written():
        lines = map(json.loads, answers.read_text().splitlines())
        return {line["task"]: line["answer"] for line in lines}

    await stack.run(errands())
    env = {"NATS_URL": await url_of("default"), "HOME": str(tmp_path)}
    (answers := tmp_path / "answers.jsonl").touch()
    async with worker():
        await until(follows, limit=60)
        await stack.task(task_id="while-up")
        await until(written)
    await stack.task(task_id="while-down")
    async with worker():
        await until(lambda: len(written()) == 2, limit=90)
    assert written() == {"while-up": ANSWER, "while-down": ANSWER}
