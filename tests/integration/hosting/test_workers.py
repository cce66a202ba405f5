"""What the engine promises, seen through whole tasks."""

import asyncio
import json

import httpx
import nats
import pytest

from shunter.base.errors import SetupError
from shunter.bus import connection, streams, subjects
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter.engine import consumer
from shunter.executor import decide as executor
from shunter.hosting.service import Service
from shunter.llm.replies import checking as replies
from shunter.planner import decide as planner
from shunter.planner.worker import wire
from shunter.testing import REFERENCE_TASK, Gate, Reply, call, reference_model
from shunter.triage import decide as triage
from shunter_schemas import (
    DeadLetter,
    LlmCompleted,
    TaskCompleted,
    TaskFailed,
    TaskSubmitted,
    ToolCompleted,
)
from tests.support.scripts import direct, planned, simple
from tests.support.stack import TASK_WORKERS, sse, take
from tests.support.waiting import losing_a_cancel, until


@pytest.mark.slow
async def test_replicas_set_everything_up_at_once_and_share_the_work(stack, postgres_url):
    for stream in await stack.log.js.streams_info():
        await stack.log.js.delete_stream(stream.config.name)
    stack.configure(postgres_url=postgres_url)
    stack.use(model := reference_model())
    await stack.start(*[*TASK_WORKERS, "ailog"] * 3)
    stack.http = await stack.gateway()

    ids = await asyncio.gather(*(stack.submit(REFERENCE_TASK, project="app") for _ in range(10)))
    for id in ids:
        assert isinstance((await stack.finished(id)).closing, TaskCompleted)
        assert len(await stack.rows(id, 12)) == 12
    assert len(model.prompts) == 120


@pytest.mark.parametrize(
    ("module", "function"),
    [
        (triage, "_classify"),
        (planner, "_check_goals"),
        (executor, "_take_reply"),
        (replies, "check"),
    ],
)
async def test_a_message_that_crashes_its_handler_fails_its_task_and_no_other(
    stack, monkeypatch, module, function
):
    original = getattr(module, function)

    def crash_on_poison(*arguments):
        if "poison" in repr(arguments):
            raise KeyError("a bug")
        return original(*arguments)

    monkeypatch.setattr(module, function, crash_on_poison)
    stack.tune(handler_retry=0.01)
    await stack.run(planned(a=[], b=[]).when("", "Done."))
    poisoned, healthy = await stack.submit("poison", metadata={"k": 1}), await stack.submit("fine")

    history = await stack.finished(poisoned)
    assert history.closing.failure.kind == "dead_letter"
    assert history.closing.metadata == {"k": 1}
    assert "KeyError: 'a bug'" in history.of(DeadLetter)[0].failure.message
    assert isinstance((await stack.finished(healthy)).closing, TaskCompleted)


async def test_an_unreadable_message_fails_its_task(stack):
    stack.tune(handler_retry=0.01)
    await stack.run(simple(Reply("Half", gate=Gate())))
    id = await stack.submit()
    await stack.log.js.publish(f"shunter.log.default.{id}.x.llm.completed.executor", b"\xff{")
    await stack.seen(TaskFailed, id)
    assert (await stack.http.get(f"/v1/tasks/{id}/events?after={2**62}")).status_code == 204


async def newer(stack, scope, queue, data, **changes):
    """Write to the log as a newer release would."""
    lane = LaneId("default", scope, "plan")
    event = json.loads(
        new_envelope(TaskSubmitted(text="Hi"), lane, 1, "test", None).model_dump_json()
    )
    event |= {"data": event["data"] | data, "shiny": True, **changes}
    await stack.log.js.publish(lane.subject(event["type"], queue), json.dumps(event).encode())
    return event


async def test_an_unknown_field_is_ignored(stack):
    await stack.run(simple("Hello."))
    await newer(stack, "t", "triage", {"mood": "good"})
    assert (await stack.finished("t")).closing.answer == "Hello."


@pytest.mark.parametrize(
    ("data", "changes"),
    [({}, {"type": "task.teleported"}), ({}, {"dataversion": 2})],
)
async def test_an_event_from_a_newer_release_waits_for_a_replica_that_knows_it(
    stack, data, changes
):
    stack.tune(too_new_retry=0.01)
    await stack.run(simple("Hello."))
    event = await newer(stack, "t", "triage", data, **changes)

    async def handed_back_often():
        info = await stack.log.js.consumer_info(subjects.LOG, "triage")
        return info.delivered.consumer_seq > 2 * consumer.MAX_FAILURES and info

    assert (await until(handed_back_often)).num_ack_pending == 1
    assert (await stack.task()).closing.answer == "Hello."
    assert (await stack.history()).of(DeadLetter) == []
    async with sse(stack.http, "/v1/events?after=0") as frames:
        assert (await take(frames, 1))[0][2] == event


async def test_a_bad_value_in_a_known_event_becomes_a_dead_letter(stack):
    stack.tune(handler_retry=0.01)
    await stack.run(simple("Hello."))

    await newer(stack, "t", "triage", {"priority": "urgent"})

    filter = subjects.events(lane="dead-triage-1", type=DeadLetter.type)
    letter = (await stack.log.envelope(await until(lambda: stack.log.first(filter)))).data
    assert "priority" in letter.failure.message
    assert (await stack.task()).closing.answer == "Hello."


@pytest.mark.slow
async def test_an_answer_of_2_mb_arrives_whole(stack, project, with_ailog):
    (project / "big.txt").write_text(big := "".join(f"{n:09} ü\n" for n in range(170_000)))
    await stack.run(direct().when("", call("read_file", path="big.txt"), big))
    id = await stack.submit(project="app")
    history = await stack.finished(id)

    assert "of 170,000. Go on with start_line=" in history.one(ToolCompleted).result[-60:]
    assert history.closing.answer == big
    assert (await stack.http.get(f"/v1/tasks/{id}")).json()["answer"] == big
    assert (await stack.rows(id, 3))[-1]["content"] == big
    async with sse(stack.http, f"/v1/tasks/{id}/events") as frames:
        assert [frame async for frame in frames][-1][2]["data"]["answer"] == big


@pytest.mark.slow
async def test_a_task_survives_a_restart_of_nats_and_readiness_tells(stack, nats_server):
    await stack.run(model := simple(Reply("All of it.", gate=(gate := Gate()))))
    transport = httpx.ASGITransport(stack.services["llm"][0]._app)
    worker = httpx.AsyncClient(transport=transport, base_url="http://worker")

    async def readiness():
        return {(await http.get("/readyz")).status_code for http in (worker, stack.http)}

    async def becomes(status):
        async def all_say_so():
            return await readiness() == {status}

        await until(all_say_so)

    id = await stack.submit()
    await until(lambda: gate.held)
    nats_server.kill()
    await becomes(503)
    assert (await worker.get("/healthz")).status_code == 200
    assert (await stack.http.post("/v1/tasks", json={"text": "Hi"})).status_code == 503
    gate.open()

    nats_server.start()
    history = await stack.finished(id)
    await becomes(200)
    assert history.closing.answer == "All of it."
    assert len(history.of(LlmCompleted)) == 2
    assert [prompt.schema for prompt in model.prompts].count("triage") == 1


async def test_deleted_consumers_replay_the_log_without_repeating_anything(stack):
    await stack.run(model := reference_model())
    before = await stack.task(project="app")
    for info in await stack.log.js.consumers_info(subjects.LOG):
        await stack.log.js.delete_consumer(subjects.LOG, info.name)

    await stack.task(project="app")
    assert await stack.history(before[0].subject) == before
    assert len(model.prompts) == 24


async def test_a_changed_size_reaches_the_stream_and_an_impossible_one_is_explained(config, log):
    await streams.set_up(log.nc, config.model_copy(update={"log_max_gb": 2}))
    assert (await log.js.stream_info(subjects.LOG)).config.max_bytes == 2 * streams.GB
    with pytest.raises(SetupError, match="Lower log_max_gb"):
        await streams.set_up(log.nc, config.model_copy(update={"log_max_gb": 10**6}))


async def test_a_command_of_an_unknown_version_is_refused(stack, config):
    await stack.run(simple("Hi."))
    nc = await nats.connect(**connection.options(config, "test"))
    body = json.dumps({"version": 2, "client": "default", "task": "t"}).encode()
    reply = await nc.request("shunter.command.cancel", body, timeout=30)
    await nc.close()
    assert reply.headers["Nats-Service-Error-Code"] == "400"


async def test_a_worker_that_is_stopped_as_it_starts_ends(stack, monkeypatch):
    monkeypatch.setattr(streams, "set_up", losing_a_cancel(streams.set_up))
    worker = asyncio.create_task(Service("planner", stack.config, wire).run())
    await until(lambda: worker.done())
    assert worker.cancelled()
