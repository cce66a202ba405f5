"""Submitting on the bus, as an outsider who has only the submit URL."""

import asyncio
import json

import nats
import pytest
from nats.js.errors import APIError

from shunter.bus import subjects
from shunter_schemas import TaskClosed, TaskRejected, TaskSubmitted
from tests.support.scripts import simple
from tests.support.waiting import until

SUBJECT = "shunter.submit.default"


@pytest.fixture
async def outsider(stack, nats_server):
    errors = []

    async def remember(error):
        errors.append(error)

    stack.model = simple("Hello.")
    await stack.run(stack.model)
    nc = await nats.connect(nats_server.submit_url, error_cb=remember)
    nc.errors = errors
    yield nc
    await nc.close()


def body(**fields):
    return json.dumps({"text": "Hi", **fields}).encode()


async def inbox_is_empty(stack):
    async def empty():
        return (await stack.log.js.stream_info(subjects.INBOX)).state.messages == 0

    await until(empty)


async def test_a_plain_publish_runs_to_an_answer(stack, outsider):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    await outsider.publish(
        SUBJECT, body(task_id="t", metadata={"k": 1}), headers={"traceparent": trace}
    )
    history = await stack.finished("t")
    assert history.closing.answer == "Hello."
    assert history[0].data.metadata == history.closing.metadata == {"k": 1}
    assert history[-1].traceparent[:35] == trace[:35]


async def test_equal_messages_without_an_id_are_separate_tasks(stack, outsider):
    for _ in range(2):
        assert (await outsider.jetstream().publish(SUBJECT, body())).stream == subjects.INBOX
    await stack.seen(TaskClosed, count=2)


@pytest.mark.parametrize(
    ("fields", "headers"), [({"task_id": "t"}, None), ({}, {"Nats-Msg-Id": "key"})]
)
async def test_the_same_submission_after_the_duplicate_window_is_one_task(
    stack, outsider, fields, headers
):
    async def stored_again():
        ack = await outsider.jetstream().publish(SUBJECT, body(**fields), headers=headers)
        return not ack.duplicate

    await stored_again()
    await stack.seen(TaskClosed)
    await until(stored_again)
    await inbox_is_empty(stack)

    history = await stack.history()
    assert len(history.of(TaskSubmitted)) == 1
    assert (history.of(TaskRejected), len(stack.model.prompts)) == ([], 2)


async def test_another_request_under_a_used_id_is_rejected(stack, outsider):
    await stack.task(task_id="t")
    await outsider.publish(SUBJECT, body(task_id="t", text="Something else"))
    await stack.seen(TaskRejected)
    assert 'Task "t" exists' in (await stack.history()).one(TaskRejected).reason


async def test_each_bad_message_is_rejected_with_its_cause(stack, outsider):
    causes = {
        b"not json": "not usable JSON",
        b"": "not usable JSON",
        b"\xff\xfe\xfd": "not usable JSON",
        b'["Hi"]': "must be a JSON object",
        b"{}": "text: it is required",
        b'{"text": "Hi", "metadata": {"x": NaN}}': "NaN is not a JSON value",
        b"[" * 100_000: "limit of 64 levels",
        body(text=" "): "text: it is empty",
        body(text="x" * (1024 * 1024 + 1)): "1 MB",
        body(context="x" * (8 * 1024 * 1024)): "8 MB",
        body(projcet="app"): 'Did you mean "project"?',
        body(project="ap"): 'Did you mean "app"?',
        body(priority="urgent"): "priority: it must be",
        body(version=2): "version: it must be 1",
        body(task_id="x" * 65): "at most 64 characters",
        **{
            body(task_id=id): "not a valid id"
            for id in ["a.b", "*", ">", "a b", "a/b", "_a", "a\n"]
        },
    }
    for count, (payload, cause) in enumerate(causes.items(), start=1):
        await outsider.publish(SUBJECT, payload)
        await stack.seen(TaskRejected, count=count)
        assert cause in (await stack.history())[-1].data.reason
    history = await stack.history()
    assert set(history.types) == {"task.rejected"}
    assert all(envelope.subject.startswith("_") for envelope in history)


async def test_a_rejection_can_be_matched_to_its_message(stack, outsider):
    await outsider.publish(SUBJECT, body(task_id="mine", metadata={"k": 1}, priority=3))
    await stack.seen(TaskRejected)
    rejected = (await stack.history()).one(TaskRejected)
    assert (rejected.task_id, rejected.metadata) == ("mine", {"k": 1})


@pytest.mark.parametrize("client", ["acme", "a/b", "*"])
async def test_an_unknown_client_is_rejected(stack, outsider, client):
    await stack.log.nc.publish(f"shunter.submit.{client}", body())
    await stack.seen(TaskRejected)
    (envelope,) = await stack.history()
    assert f'no client "{client}"' in envelope.data.reason
    assert envelope.client in ("acme", "_unknown")


async def test_a_submitter_achieves_nothing_but_its_own_submission(stack, outsider):
    forged = "shunter.log.default.forged.plan.task.completed.all"
    await outsider.publish(SUBJECT, body(task_id="a"), reply=forged)
    await outsider.publish(SUBJECT, body(task_id="b", client="acme"))
    await outsider.publish(SUBJECT, body(task_id="c"), headers={"Shunter-Dataref": "default/x"})
    schedule = {"Nats-Schedule": "@at 2020-01-01T00:00:00Z", "Nats-Schedule-Target": forged}
    for headers in ({"Nats-Rollup": "all"}, schedule):
        with pytest.raises(APIError):
            await outsider.jetstream().publish(SUBJECT, body(), headers=headers)
    for subject in (forged, "shunter.submit.acme", "$JS.API.STREAM.PURGE.SHUNTER_LOG"):
        await outsider.publish(subject, body())
    await outsider.subscribe("shunter.log.>")
    await until(lambda: len(outsider.errors) == 4)

    await asyncio.gather(*(stack.finished(id) for id in "abc"))
    await inbox_is_empty(stack)
    entries = stack.log.read(subjects.events())
    scopes = {entry.subject.rsplit(".", 4)[0] async for entry in entries}
    assert scopes == {f"shunter.log.default.{id}" for id in "abc"}


async def test_asking_for_a_rejected_task_gives_the_reason(stack, outsider):
    await outsider.publish(SUBJECT, body(task_id="t", projekt="app"))
    await stack.seen(TaskRejected)
    for path in ("/v1/tasks/t", "/v1/tasks/t/events"):
        reply = await stack.http.get(path)
        assert (reply.status_code, "was rejected: projekt: unknown" in reply.text) == (404, True)
    assert "rejected" not in (await stack.http.get("/v1/tasks/other")).text
