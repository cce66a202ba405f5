"""Conversations, on the real servers."""

import asyncio
import json

import nats
import pytest

from shunter.bus import streams, subjects
from shunter.bus.buckets import Bucket
from shunter.prompting.tokens import cautious_tokens
from shunter.testing import Gate, Reply, ScriptedModel, triage
from shunter_schemas import LlmFailed, LlmStarted, TaskClosed
from tests.support.scripts import echo, told
from tests.support.stack import TASK_WORKERS
from tests.support.waiting import until

MOVE = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}


async def exported(stack, id="c"):
    response = await stack.http.get(f"/v1/conversations/{id}/turns?limit=500")
    return response.json()["items"]


async def kept(stack):
    """How many values and large bodies the store of conversations holds."""
    js = stack.log.js
    values = (await js.stream_info(f"KV_{streams.CONVERSATIONS}")).state.messages
    bodies = await (await js.object_store(streams.BODIES)).list(ignore_deletes=True)
    return values, sum(body.name.startswith("_kept/") for body in bodies)


async def test_a_conversation_outlives_its_workers_a_restart_of_nats_and_the_whole_log(
    stack, nats_server
):
    await stack.run(model := echo())
    await stack.turn("One")
    await until(lambda: exported(stack))
    for worker in TASK_WORKERS:
        await stack.stop(worker)
    await stack.log.js.purge_stream(subjects.LOG)
    nats_server.kill()
    await asyncio.to_thread(nats_server.start)

    await stack.run()
    await stack.turn("Two")
    assert told(model.prompts[-1]) == ["One", "Re: One", "Two"]
    assert [turn["answer"] for turn in await exported(stack)] == ["Re: One", "Re: Two"]


async def test_messages_sent_during_a_turn_wait_in_order_and_say_so(stack):
    model = ScriptedModel().when("", triage("simple_query"), schema="triage")
    model.when("", Reply("First.", gate=(gate := Gate())), "Later.")
    await stack.run(model)
    await stack.start("triage")
    ids = [await stack.submit(f"Number {n}", conversation="c") for n in range(8)]

    async def waits():
        return (await stack.http.get(f"/v1/tasks/{ids[-1]}")).json()["waiting_for"]

    assert await until(waits) == 'An earlier turn of conversation "c" has not ended.'
    assert (await stack.http.get("/v1/conversations/c")).json()["open_tasks"] == ids
    refused = await stack.http.delete("/v1/conversations/c")
    assert (refused.status_code, ids[0] in refused.json()["detail"]) == (409, True)
    await until(lambda: gate.held)
    assert (await stack.turn("Meanwhile", conversation="other"))["state"] == "completed"

    gate.open()
    await stack.finished(ids[-1])
    assert told(model.prompts[-1])[::2] == [f"Number {n}" for n in range(8)]


@pytest.mark.slow
async def test_a_burst_on_the_bus_keeps_its_order_across_replicas(stack, nats_server):
    stack.configure(concurrency=4)
    await stack.run(echo())
    await stack.start("triage")
    outsider = await nats.connect(nats_server.submit_url)
    for number in range(30):
        message = {"text": f"Number {number}", "conversation": "cd"[number % 3 == 0]}
        await outsider.publish("shunter.submit.default", json.dumps(message).encode())
    await outsider.drain()

    await stack.seen(TaskClosed, count=30)
    for id in "cd":
        numbers = [int(turn["text"].split()[1]) for turn in await exported(stack, id)]
        assert numbers == [n for n in range(30) if "cd"[n % 3 == 0] == id]


async def test_conversations_are_listed_exported_and_deleted_whatever_their_size(stack):
    stack.configure(settings={"max_local_context": 1_000_000})
    await stack.run(model := echo())
    large = "Bee\0🐝 " * 90_000
    for id, text in [("a", "Hello"), ("b", large), ("c", "Hi"), ("b", "More")]:
        await stack.turn(text, conversation=id)
    first, second = await exported(stack, "b")
    assert (first["text"], second["answer"], second["number"]) == (large, "Re: More", 2)

    page = (await stack.http.get("/v1/conversations?limit=2")).json()
    rest = (await stack.http.get(f"/v1/conversations?cursor={page['next']}")).json()
    assert [(each["id"], each["turns"]) for each in page["items"]] == [("b", 2), ("c", 1)]
    assert ([each["title"] for each in rest["items"]], rest["next"]) == (["Hello"], None)
    later = (await stack.http.get("/v1/conversations/b/turns?limit=1&cursor=1")).json()
    assert (later["items"], later["next"]) == ([second], None)

    assert (await kept(stack))[1] == 2  # The turn, and the history that still has it.
    for id in "abc":
        assert (await stack.http.delete(f"/v1/conversations/{id}")).status_code == 204

    async def only_graves():
        return await kept(stack) == (3, 0)

    await until(only_graves)
    for method, path in [("GET", "b"), ("GET", "b/turns"), ("DELETE", "b"), ("DELETE", "never")]:
        assert (await stack.http.request(method, f"/v1/conversations/{path}")).status_code == 404
    await stack.turn("Anew", conversation="b")
    assert told(model.prompts[-1]) == ["Anew"]


async def test_a_timeout_stops_the_call_and_the_list_marks_the_fallback(stack, with_ailog):
    model = ScriptedModel().when("Quick", {"to": "sea"}, schema="reply")
    model.when("", Reply("{", gate=Gate()), schema="reply")
    await stack.run(model)
    await stack.set_up(reply={"json_schema": MOVE, "fallback": {"to": "home"}})
    late = await stack.turn("Move", reply={"timeout": 1})
    assert (late["result"], late["fallback"]) == ({"to": "home"}, True)
    assert late["error"] == "There was no usable reply within the timeout of 1 s."
    assert (await stack.history(late["id"])).one(LlmFailed).failure.kind == "cancelled"
    await stack.turn("Quick")

    async def listed():
        items = (await stack.http.get("/v1/tasks?conversation=c&state=completed")).json()["items"]
        return len(items) == 2 and [(each["result"], each["fallback"]) for each in items]

    assert await until(listed) == [({"to": "sea"}, False), ({"to": "home"}, True)]


async def test_a_faulty_setup_is_refused_with_its_cause(stack):
    await stack.run(echo())
    for setup, cause in [
        ({"system": "Hi"}, 'system: unknown field. Did you mean "system_prompt"?'),
        ({"reply": {"schema": MOVE}}, 'reply.schema: unknown field. Did you mean "json_schema"?'),
        ({"reply": {"retries": 1}}, "reply.json_schema: give the schema"),
        ({"model": "scripte"}, 'Did you mean "scripted"?'),
        ({"system_prompt": " "}, "system_prompt: it is empty."),
    ]:
        response = await stack.http.put("/v1/conversations/c", json=setup)
        assert (response.status_code, cause in response.json()["detail"]) == (422, True), setup
    assert (await stack.http.get("/v1/conversations")).json()["items"] == []


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("own_setup", [False, True])
async def test_500_turns_stay_within_the_context_at_a_flat_cost(stack, own_setup):
    stack.use(echo("A summary that is far too long. " * 1000), context=4096)
    await stack.run()
    if own_setup:
        await stack.set_up(system_prompt="Be a bee.", history_messages=10_000)
    stored = []
    for number in range(500):
        if number % 100 == 0:
            stored.append((await stack.log.js.stream_info(subjects.LOG)).state.bytes)
        state = {"state": {"turn": number, "hive": list(range(40))}} if own_setup else {}
        last = await stack.submit(f"Turn {number}. " + "Buzz " * 40, conversation="c", **state)
        if number % 100 == 99:
            await stack.finished(last, limit=200)
    stored.append((await stack.log.js.stream_info(subjects.LOG)).state.bytes)

    turns = await exported(stack)
    assert [(t["number"], t["outcome"]) for t in turns] == [
        (n + 1, "completed") for n in range(500)
    ]
    hundred_of = {turn["task"]: (turn["number"] - 1) // 100 for turn in turns}
    tokens = [0] * 5
    async for entry in stack.log.read(subjects.events(type=LlmStarted.type)):
        call = await stack.log.envelope(entry)
        size = cautious_tokens(call.data.chat)
        assert size < 4096
        tokens[hundred_of[call.subject]] += size
    assert tokens[4] == pytest.approx(tokens[1], rel=0.05)
    assert stored[5] - stored[4] == pytest.approx(stored[2] - stored[1], rel=0.05)


async def test_reading_a_conversation_shows_an_unrecorded_turn_and_writes_nothing(stack):
    await stack.run(ScriptedModel().when("", Reply("Yes.", gate=(gate := Gate()))))
    first = await stack.submit("One", conversation="c", state={"n": 1})
    cancelled, last = [await stack.submit(text, conversation="c", state={}) for text in "23"]
    await until(lambda: gate.held)
    await stack.stop("triage")
    await stack.http.post(f"/v1/tasks/{cancelled}/cancel")
    gate.open()
    await stack.finished(first), await stack.finished(cancelled)
    bucket = Bucket(stack.log.js, streams.CONVERSATIONS)
    before = await stack.log.end(), await bucket.changes(">")

    shown = (await stack.http.get("/v1/conversations/c")).json()
    turns = (await stack.http.get("/v1/conversations/c/turns")).json()["items"]

    assert (shown["turns"], shown["open_tasks"], shown["state"]) == (1, [last], {"n": 1})
    assert [(turn["text"], turn["answer"]) for turn in turns] == [("One", "Yes.")]
    assert (await stack.log.end(), await bucket.changes(">")) == before
    await stack.start("triage")
    await stack.finished(last)
    assert (await stack.http.get("/v1/conversations/c/turns")).json()["items"][0] == turns[0]
