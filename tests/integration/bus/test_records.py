"""A scope's events are found in NATS's index, or else by reading past all the others."""

import random
from collections import Counter

import pytest

from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.bus.records import in_log
from shunter.bus.subjects import LaneId
from shunter_schemas import CancelAccepted, InputIgnored, LlmDelta

EVENTS = (CancelAccepted(), InputIgnored(input="x"))


async def interleaved(log, lanes, count):
    """Appends to two scopes in turn, with many events on each subject. Gives those of "t"."""
    chance, ends, own = random.Random(1), Counter(), []
    for number in range(count):
        lane = LaneId("default", "tu"[number % 2], f"g{chance.randrange(lanes)}")
        envelope = new_envelope(chance.choice(EVENTS), lane, number, "test", None)
        ends[lane] = await log.append(envelope, after=ends[lane])
        if lane.scope == "t":
            own.append(ends[lane])
    return own


async def seqs_in_log(log):
    return [entry.seq for entry in await in_log(log, "default", "t")]


async def test_a_small_scope_is_read_without_a_pass_over_the_log(log, monkeypatch):
    async def passing(*arguments):
        raise AssertionError("It passed over the log.")

    own = await interleaved(log, lanes=4, count=80)
    monkeypatch.setattr(log, "_get", passing)

    assert await seqs_in_log(log) == own


@pytest.mark.parametrize("lanes", [4, 200, 5000])
async def test_a_scope_of_any_size_is_read_whole_and_without_its_deltas(log, lanes):
    delta = LlmDelta(call="c", attempt=1, channel="answer", text="Hi")
    await log.show(new_envelope(delta, LaneId("default", "t", subjects.LIVE), 1, "test", None))
    own = await interleaved(log, lanes, count=min(4 * lanes + 50, 2400))

    assert await seqs_in_log(log) == own


async def test_restored_events_do_not_name_the_one_before_them(log):
    own = await interleaved(log, lanes=2, count=20)
    last = await log.at(own[-1])
    own += [(await log.js.publish(last.subject, last.payload)).seq for _ in range(2)]

    assert await seqs_in_log(log) == own


async def test_a_purge_that_was_cut_off_leaves_the_rest_to_be_read(log):
    own = await interleaved(log, lanes=2, count=40)
    await log.js.purge_stream(subjects.LOG, seq=own[5])

    assert await seqs_in_log(log) == own[5:]
