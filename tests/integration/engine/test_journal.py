"""The conditional append, on one server and on a cluster of three."""

import asyncio
import uuid
from dataclasses import dataclass

import pytest

from shunter.bus import subjects
from shunter.bus.bodies import REFERENCE
from shunter.bus.log import Conflict, new_envelope
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.engine.journal import Lane
from shunter_schemas import InputIgnored, LlmDelta
from tests.support.waiting import until

MIB = 1024 * 1024


@dataclass(frozen=True)
class Notes:
    notes: tuple = ()
    closed = False

    def after(self, event):
        return Notes((*self.notes, event.input))


def note(text):
    return InputIgnored(input=str(text))


@pytest.fixture(params=["one server", pytest.param("cluster", marks=pytest.mark.slow)])
def config(request):
    if request.param == "cluster":
        return Config(nats_url=request.getfixturevalue("cluster").url, nats_replicas=3)
    return Config(nats_url=request.getfixturevalue("nats_server").url)


@pytest.fixture
def id():
    return LaneId("default", uuid.uuid4().hex, "lane")


async def stored(log, id):
    lane = Lane(log, id, Notes())
    await lane.catch_up()
    return lane.state.notes


async def count_to(lane, total):
    """Append the lane's own length, as a decision would that depends on the state."""
    while len(lane.state.notes) < total:
        await lane.append(note(len(lane.state.notes)))


async def test_a_stale_writer_is_refused_and_catches_up(log, id):
    first, second = Lane(log, id, Notes()), Lane(log, id, Notes())
    assert await first.append(note("first"))
    assert not await second.append(note("second"))
    assert second.state.notes == ("first",)
    assert await second.append(note("second"))
    assert await stored(log, id) == ("first", "second")


async def test_racing_replicas_never_both_win(open_log, config, id):
    logs = await asyncio.gather(*(open_log(config) for _ in range(4)))
    await asyncio.gather(*(count_to(Lane(log, id, Notes()), 100) for log in logs))
    assert await stored(logs[0], id) == tuple(map(str, range(100)))


async def test_other_lanes_and_deltas_cause_no_conflict(log, id):
    lane = Lane(log, id, Notes())
    await lane.append(note(1))
    await Lane(log, id.sibling("lane-2"), Notes()).append(note("other"))
    delta = LlmDelta(call=id.name, attempt=1, channel="answer", text="x")
    await log.show(new_envelope(delta, id.sibling(subjects.LIVE), 1, "test", None))
    await until(lambda: log.count(id.sibling(subjects.LIVE).filter))
    assert await lane.append(note(2))
    assert await stored(log, id) == ("1", "2")


async def test_an_append_whose_answer_was_lost_counts_once(log, id, monkeypatch):
    publish = log._requests.publish

    async def lose_the_answer(*arguments, **options):
        monkeypatch.setattr(log._requests, "publish", publish)
        await publish(*arguments, **options)
        raise TimeoutError

    monkeypatch.setattr(log._requests, "publish", lose_the_answer)
    assert await Lane(log, id, Notes()).append(note("once"))
    assert await stored(log, id) == ("once",)


async def test_an_append_that_was_lost_does_not_take_anothers_for_its_own(
    log, open_log, config, id, monkeypatch
):
    publish, other = log._requests.publish, await open_log(config)

    async def lose_the_request(*arguments, **options):
        monkeypatch.setattr(log._requests, "publish", publish)
        await Lane(other, id, Notes()).append(note("same"))
        raise TimeoutError

    monkeypatch.setattr(log._requests, "publish", lose_the_request)
    with pytest.raises(Conflict):
        await log.append(new_envelope(note("same"), id, 1, "test", None), after=0)


@pytest.mark.parametrize("size", [MIB - 500, MIB - 400, MIB, 2 * MIB])
async def test_a_large_body_arrives_whole(log, id, size):
    """The cluster has the default limit, which the first sizes pass only with their headers."""
    text = uuid.uuid4().hex * (size // 32)
    await Lane(log, id, Notes()).append(note(text))
    assert await stored(log, id) == (text,)
    assert REFERENCE in (await log.first(id.filter)).headers


async def test_a_lane_longer_than_one_batch_is_read_whole(log, id):
    await count_to(Lane(log, id, Notes()), 300)
    assert await stored(log, id) == tuple(map(str, range(300)))


async def test_events_chain_by_cause_and_share_a_trace(log, id):
    trace = "0af7651916cd43dd8448eb211c80319c"
    lane = Lane(log, id, Notes())
    await lane.append(note(1), cause=f"00-{trace}-b7ad6b7169203331-01")
    await lane.append(note(2))
    first, second = [await log.envelope(entry) async for entry in log.read(id.filter)]
    assert second.causedby == first.id
    assert first.traceparent[3:35] == second.traceparent[3:35] == trace
    assert first.traceparent != second.traceparent


@pytest.mark.slow
async def test_nothing_is_lost_or_doubled_when_the_clusters_leader_is_killed(cluster, open_log, id):
    config = Config(nats_url=cluster.url, nats_replicas=3)
    logs = [await open_log(config) for _ in range(3)]
    lanes = [Lane(log, id, Notes()) for log in logs]
    leader = cluster.nodes[(await logs[0].js.stream_info(subjects.LOG)).cluster.leader]
    writers = asyncio.gather(*(count_to(lane, 400) for lane in lanes))
    await until(lambda: len(lanes[0].state.notes) > 20)
    leader.kill()
    try:
        await writers
        assert await stored(logs[0], id) == tuple(map(str, range(400)))
    finally:
        leader.start()


@pytest.mark.parametrize("config", ["one server"], indirect=True)
async def test_a_read_of_a_scope_asks_for_no_more_than_there_is(log, id, monkeypatch):
    """NATS would seek the rest in every later message of the log."""

    async def counted(query):
        messages, pending = await get(query)
        unmet.append(query["batch"] - len(messages))
        return messages, pending

    lane, get, unmet = Lane(log, id, Notes()), log._requests.get, []
    for number in range(300):
        await lane.append(note(number))
    monkeypatch.setattr(log._requests, "get", counted)
    assert await stored(log, id) == tuple(map(str, range(300)))
    assert not await lane.catch_up()
    assert unmet == [0, 0, 0]
