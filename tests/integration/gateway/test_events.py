import asyncio
import itertools

import pytest

from shunter.bus.subjects import LaneId
from shunter.client import Client
from shunter.engine.journal import Lane
from shunter.gateway import feed
from shunter.testing import Gate, Reply, error
from shunter_schemas import InputIgnored, LlmDelta
from tests.support.scripts import simple
from tests.support.stack import TOKEN, sse, take
from tests.support.waiting import until


class Anything:
    closed = False

    def after(self, event):
        return self


@pytest.fixture
def burst(stack):
    """Appends numbered events to the scope `t`."""
    lane, numbers = Lane(stack.log, LaneId("default", "t", "notes"), Anything()), itertools.count(1)

    async def burst(count, padding=0):
        for number in itertools.islice(numbers, count):
            await lane.append(InputIgnored(input=f"{number}" + " " * padding))

    return burst


def numbers(frames):
    return [int(event["data"]["input"]) for _, _, event in frames]


async def test_the_answer_is_streamed_while_the_model_is_still_writing(stack):
    await stack.run(simple(Reply(["A mutex", " excludes", "."], gate=(gate := Gate()))))
    id, seen = await stack.submit(), []
    async with sse(stack.http, f"/v1/tasks/{id}/events") as frames:
        async for frame in frames:
            seen.append(frame)
            if frame[2]["data"].get("channel") == "answer" and frame[1] == "llm.delta":
                gate.open()

    ids, types, envelopes = zip(*seen, strict=True)
    assert list(ids) == sorted(set(ids))
    assert (types[0], types[-1]) == ("task.submitted", "task.completed")
    assert all(e["type"] == t and e["subject"] == id for t, e in zip(types, envelopes, strict=True))
    deltas = [e["data"] for e in envelopes if e["type"] == "llm.delta"]
    assert "".join(d["text"] for d in deltas if d["channel"] == "answer") == "A mutex excludes."


async def test_tokens_are_coalesced(stack):
    await stack.run(simple(Reply(["x"] * 2000)))
    id = (await stack.task())[0].subject
    deltas = (await stack.history(id, deltas=True)).of(LlmDelta)
    answer = [delta.text for delta in deltas if delta.channel == "answer"]
    assert "".join(answer) == "x" * 2000
    assert len(answer) < 200


async def test_a_new_attempt_is_marked_so_that_it_replaces_earlier_text(stack):
    await stack.run(
        simple(Reply("Broken o", finish_reason=None), error(503, retry_after=0), "Whole.")
    )
    id = (await stack.task())[0].subject
    deltas = [
        d for d in (await stack.history(id, deltas=True)).of(LlmDelta) if d.channel == "answer"
    ]
    texts = {n: "".join(d.text for d in deltas if d.attempt == n) for n in (1, 2, 3)}
    assert texts == {1: "Broken o", 2: "", 3: "Whole."}


async def test_a_finished_task_is_replayed_and_then_tells_the_reader_to_stop(stack):
    await stack.run(simple("Hi."))
    path = f"/v1/tasks/{(await stack.task())[0].subject}/events"
    async with sse(stack.http, path) as frames:
        last_id, last_type, _ = [frame async for frame in frames][-1]
    assert last_type == "task.completed"
    assert (await stack.http.get(path, headers={"Last-Event-ID": str(last_id)})).status_code == 204


async def test_a_reconnect_to_another_replica_after_the_40th_event_gives_41_to_100(stack, burst):
    first, second = await stack.gateway(), await stack.gateway()
    async with sse(first, "/v1/events") as frames:
        writing = asyncio.create_task(burst(100))
        before = await take(frames, 40)
    async with sse(second, "/v1/events", headers={"Last-Event-ID": str(before[-1][0])}) as frames:
        after = await take(frames, 60)
        await writing
        await burst(1)
        assert numbers(await take(frames, 1)) == [101]
    assert (numbers(before), numbers(after)) == (list(range(1, 41)), list(range(41, 101)))


async def test_a_stream_has_only_its_clients_events(stack, burst):
    async with sse(await stack.gateway(), "/v1/events") as frames:
        await Lane(stack.log, LaneId("acme", "t", "notes"), Anything()).append(
            InputIgnored(input="0")
        )
        await burst(1)
        assert numbers(await take(frames, 1)) == [1]


async def test_a_reader_that_stops_reading_holds_little_and_delays_nobody(stack, burst):
    http = await stack.gateway()
    gateway = http.app.state.link.feed
    async with sse(http, "/v1/events") as stalled, sse(http, "/v1/events") as lively:
        writing = asyncio.create_task(burst(300, padding=100_000))
        assert numbers(await take(lively, 300)) == list(range(1, 301))
        await writing
        readers = gateway._readers["default", "*"]
        assert any(reader.behind for reader in readers)
        assert sum(reader.size for reader in readers) <= feed.BUFFER_BYTES

        assert numbers(await take(stalled, 300)) == list(range(1, 301))
    await until(lambda: not gateway._readers)


@pytest.mark.slow
async def test_a_stream_misses_nothing_across_a_restart_of_nats(stack, burst, nats_server):
    async with sse(await stack.gateway(), "/v1/events") as frames:
        await burst(5)
        nats_server.kill()
        nats_server.start()
        await burst(5)
        assert numbers(await take(frames, 10)) == list(range(1, 11))


async def test_an_idle_stream_is_kept_open_and_proxies_are_told_not_to_buffer(stack):
    stack.tune(sse_ping=0.05)
    async with (await stack.gateway()).stream("GET", "/v1/events") as response:
        assert response.headers["x-accel-buffering"] == "no"
        assert (await anext(response.aiter_text())).startswith(": ping")


async def test_the_client_resumes_a_dropped_stream(stack):
    answer = "one\u2028two\x85three"
    await stack.run(simple(Reply(answer, gate=(gate := Gate()))))
    id = await stack.submit()
    with Client(str(stack.http.base_url), TOKEN) as client:
        reading = asyncio.create_task(asyncio.to_thread(list, client.events(id)))
        await until(lambda: gate.held and stack.http.app.state.link.feed._readers)
        for connection in list(stack.http.server.server_state.connections):
            connection.transport.abort()
        gate.open()
        received = await reading
    assert [event for _, event in received] == await stack.history(id, deltas=True)
    assert received[-1].event.data.answer == answer
