"""A prompt's messages are stored once for each scope, and every reader gets the whole chat."""

import json
import random

from shunter.bus import subjects
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Chat, Envelope, LlmRequested, Message, ToolSpec

LANE = LaneId("default", "t", "g")
TOOL = ToolSpec(name="count", description="Counts bees. " * 50, parameters={})
KEY = f"shk_{'a' * 16}_{'b' * 48}"


def request(texts, lane=LANE, tools=(TOOL,)):
    chat = Chat(messages=[Message(role="user", content=text) for text in texts], tools=tools)
    event = LlmRequested(call="c", action="act", chat=chat, reply_to=PLAN)
    return new_envelope(event, lane, 1, "test", None)


async def append_all(log, envelopes):
    seq = 0
    for envelope in envelopes:
        seq = await log.append(envelope, after=seq)
    return [entry async for entry in log.read(subjects.events())]


async def test_any_chats_read_back_whole_in_any_order_and_in_another_process(log, config, open_log):
    chance, texts, requests = random.Random(1), [], []
    for number in range(40):
        texts = [*texts[: chance.randint(len(texts) // 2, len(texts))], f"Včela {number}"]
        requests.append(request(texts, tools=(TOOL,) if chance.random() < 0.7 else ()))
    entries = await append_all(log, requests)

    other = await open_log(config)
    for number in chance.sample(range(40), 40):
        assert await other.envelope(entries[number]) == requests[number]
        assert await other.body(entries[number]) == requests[number].model_dump_json().encode()


async def test_a_growing_chat_stores_each_message_once_and_is_a_known_event_on_the_bus(log):
    texts = [f"{number} {'bee ' * 500}" for number in range(20)]
    entries = await append_all(log, [request(texts[: count + 1]) for count in range(20)])

    last = Envelope.model_validate_json(entries[-1].payload).data
    assert [message.content for message in last.chat.messages] == texts[-1:]
    assert (last.continues.seq, last.continues.messages) == (entries[-2].seq, 19)


async def test_the_writer_reads_back_no_secret_that_it_has_written(log):
    entries = await append_all(log, [request([KEY]), request([KEY, "More"])])
    assert KEY not in (await log.envelope(entries[1])).model_dump_json()


async def test_an_event_never_continues_one_of_another_scope(log):
    await log.append(request(["Hi"]), after=0)
    seq = await log.append(request(["Hi"], LaneId("other", "t", "g")), after=0)
    assert b"continues" not in (await log.at(seq)).payload


async def test_an_abridged_event_of_the_second_format_opens_and_can_be_continued(log):
    first = request(["A long history"]).model_dump_json()
    seq = (await log.js.publish(LANE.subject("llm.requested", "calls"), first.encode())).seq
    run = [seq, first.index('{"messages"'), first.index('],"tools"')]
    event = json.loads(first)
    event |= {"dataversion": 101, "data": event["data"] | {"chat": None}}
    abridged = {"abridged": {"chat": [run, ',{"role":"user","content":"More"}]}']}} | event
    stored = json.dumps(abridged, separators=(",", ":")).encode()
    seq = (await log.js.publish(LANE.subject("llm.requested", "calls"), stored)).seq

    read = await log.envelope(await log.at(seq))
    seq = await log.append(request(["A long history", "More", "Again"]), after=seq)

    assert [message.content for message in read.data.chat.messages] == ["A long history", "More"]
    assert b"history" not in (await log.at(seq)).payload
    assert len((await log.envelope(await log.at(seq))).data.chat.messages) == 3
