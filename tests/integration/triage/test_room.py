"""Whatever is accepted can end, however small the log is, and whoever else hangs."""

import asyncio
import socket

import pytest

from shunter.bus import streams, subjects
from shunter.bus.buckets import Bucket
from shunter.executor.tools.base import READS
from shunter.testing import Gate, Reply, call, reference_model
from shunter_schemas import LlmRetrying, LlmStarted, TaskQueued, TaskTriaged, ToolQueued
from tests.support.access import items, ok
from tests.support.fake_tools import FakeTools
from tests.support.scripts import direct, simple
from tests.support.waiting import until

MB = 1024**2


def room_for_one_task(stack):
    stack.tune(task_room=int(stack.config.log_max_gb * streams.GB * 0.6), room_look=0.02)


async def states(stack, ids):
    return [(await ok(stack.http.get(f"/v1/tasks/{id}")))["state"] for id in ids]


async def test_tasks_wait_for_room_say_so_and_start_by_priority_and_client(stack):
    room_for_one_task(stack)
    await stack.run(simple(Reply("Hi.", gate=(gate := Gate()))))
    await ok(stack.http.post("/v1/clients", json={"name": "other"}))
    await stack.submit(task_id="first")
    await until(lambda: gate.held)
    waiting = ("back", "a1", "gone", "a2", "a3", "b1")
    for count, id in enumerate(waiting, 1):
        priority = "background" if id == "back" else "foreground"
        body = {"text": "Hi", "task_id": id, "priority": priority}
        client = {"X-Shunter-Client": "other" if id == "b1" else "default"}
        await ok(stack.http.post("/v1/tasks", json=body, headers=client))
        await stack.seen(TaskQueued, count=count)

    view = await ok(stack.http.get("/v1/tasks/a2"))
    assert (view["state"], "no room" in view["waiting_for"]) == ("queued", True)
    await ok(stack.http.post("/v1/tasks/gone/cancel"))
    assert (await stack.finished("gone")).closing.type == "task.cancelled"
    gate.open()
    assert (await stack.finished("back")).closing.answer == "Hi."
    started = [e.subject for e in await stack.history() if isinstance(e.data, TaskTriaged)]
    assert [id for id in started if id != "b1"] == ["first", "a1", "a2", "a3", "back"]
    assert started.index("b1") < started.index("a3")


@pytest.mark.slow
async def test_a_burst_that_needs_twice_the_log_ends_whole(stack, postgres_url):
    stack.configure(postgres_url=postgres_url, log_max_gb=1.5 / 1024)
    stack.tune(retire_grace=0.2, task_room=MB // 8)
    await stack.run(reference_model())
    await stack.start("ailog")
    await stack.stop("triage")
    ids = [await stack.submit(f"Survey {n}", project="app") for n in range(40)]
    await stack.start("triage")

    async def all_completed():
        return len(await items(stack.http, "/v1/tasks?state=completed")) == len(ids)

    await until(all_completed, limit=200)
    assert await states(stack, ids) == ["completed"] * len(ids)


async def test_a_full_log_is_not_ready_takes_a_cancel_and_ends_what_cannot_go_on(stack):
    stack.configure(log_max_gb=4 / 1024)
    stack.tune(full_log_patience=6, status_refresh=0)
    model = direct().when(
        "", Reply(tool_calls=call("list_files").tool_calls, gate=(gate := Gate()))
    )
    await stack.run(model)
    cancelled, starved = [await stack.submit(project="app") for _ in range(2)]
    await until(lambda: gate.held == 2)
    while (await stack.log.js.stream_info(subjects.LOG)).state.bytes < 3.82 * MB:
        await stack.log.js.publish("shunter.log.default._fill.a.x.y.all", b"x" * 20_000)

    async def not_ready():
        response = await stack.http.get("/readyz")
        return response.status_code == 503 and response.text

    assert "log is over 95% full" in await until(not_ready)
    assert "shunter_blocked 1" in (await stack.http.get("/metrics")).text
    for service in (each for some in stack.services.values() for each in some):
        await service.log.room.used(max_age=0)
    gate.open()
    await ok(stack.http.post(f"/v1/tasks/{cancelled}/cancel"))
    assert (await stack.finished(cancelled)).closing.type == "task.cancelled"
    assert "log is full" in (await stack.finished(starved)).closing.failure.message


async def test_a_background_call_waits_for_its_server_without_writing(stack):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    table = {"id": "openai/m", "api_base": f"http://127.0.0.1:{port}/v1"}
    stack.configure(models={"m": table}, tiers={"local_standard": "m"})
    stack.tune(first_model_retry=0.01, model_server_poll=0.02)
    await stack.run()
    id = await stack.submit(priority="background")
    await stack.seen(LlmRetrying, id)

    async def asked_often():
        calls = await stack.log.js.consumer_info(subjects.LOG, "direct-background")
        return calls.delivered.consumer_seq > 10

    await until(asked_often)
    assert len((await stack.history(id)).of(LlmStarted)) == 1
    with simple("Back.").serve(port):
        assert (await stack.finished(id)).closing.answer == "Back."


async def test_one_clients_hung_tools_leave_the_others_their_slots(stack, monkeypatch):
    released = asyncio.Event()

    async def hang():
        await released.wait()
        return "Seen."

    tools = FakeTools().add("hive__hang", READS, hang).add("hive__look", READS)
    monkeypatch.setattr("shunter.executor.worker.Sources", lambda *_: tools)
    model = direct().when(lambda prompt: prompt.tool_results, "Done.")
    model.when("", lambda prompt: call("hive__hang" if "Hang" in prompt.last else "hive__look"))
    stack.configure(concurrency=4)
    await stack.run(model)
    hung = [await stack.submit("Hang") for _ in range(8)]
    await stack.seen(ToolQueued, count=6)

    await ok(stack.http.post("/v1/clients", json={"name": "other"}))
    other = stack.http.post("/v1/tasks", json={"text": "Go"}, headers={"X-Shunter-Client": "other"})
    assert (await stack.finished((await ok(other))["id"])).closing.answer == "Done."
    released.set()
    assert {(await stack.finished(id)).closing.answer for id in hung} == {"Done."}


async def test_the_newest_keys_are_found_without_reading_the_others(log, monkeypatch):
    bucket = Bucket(log.js, streams.CONVERSATIONS)
    assert await bucket.newest("a.*", 3) == []
    keys = [f"a.{n}" for n in range(600)] + [f"b.{n}" for n in range(600)]
    for key in keys:
        await log.js.publish(f"$KV.{streams.CONVERSATIONS}.{key}", b"1")
    await bucket.replace(await bucket.get("a.598"), b"")
    reads, get = [], log.js.get_msg
    monkeypatch.setattr(log.js, "get_msg", lambda *a, **k: reads.append(a) or get(*a, **k))

    page = await bucket.newest("a.*", 3)
    assert [entry.key for entry in page] == ["a.599", "a.597", "a.596"]
    assert len(reads) < 150
    assert [e.key for e in await bucket.newest("a.*", 5, before=3)] == ["a.1", "a.0"]


async def test_the_processes_are_listed_while_tasks_arrive(stack):
    stack.tune(status_refresh=0)
    stack.http = await stack.gateway()
    arriving = asyncio.gather(*(stack.submit() for _ in range(60)))
    while not arriving.done():
        assert (await stack.http.get("/v1/processes")).status_code == 200
    assert (await ok(stack.http.get("/v1/processes")))["open_tasks"] == 60
