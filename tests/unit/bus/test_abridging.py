import json

from hypothesis import given
from hypothesis import strategies as st

from shunter.ailog.packing import Packer, unpack
from shunter.bus.abridging import Abridged, Sources, is_abridged, own_text
from shunter_schemas import Envelope, UnknownEvent

SCOPE = ("default", "t")
BLOCKS = [
    "Včela 🐝 " * 60,
    '{"role":"user"},' * 30,
    "line\n" * 90,
    "\\n\0" * 150,
    "short",
    "x" * 900,
]
TEXTS = st.lists(st.sampled_from(BLOCKS), max_size=4).map("".join)
CHATS = st.lists(st.lists(TEXTS, max_size=5), min_size=1, max_size=6)


def request(texts, **data):
    chat = {"messages": [{"role": "user", "content": text} for text in texts], "tools": []}
    head = {"id": "1", "source": "s", "type": "llm.requested", "dataversion": 1, "subject": "t"}
    head |= {"time": "2026-01-01T00:00:00Z", "client": "default", "lane": "g", "traceparent": ""}
    body = head | {"data": {"call": "c", "chat": chat, **data}}
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def stored(bodies, scope=SCOPE):
    sources, log = Sources(), {}
    for seq, body in enumerate(bodies, 1):
        log[seq] = sources.abridge(scope if seq > 1 else SCOPE, "llm.requested", body)
        sources.note(SCOPE, seq, log[seq])
    return log


@given(CHATS)
def test_every_event_reads_back_byte_for_byte(chats):
    log = stored(bodies := [request(texts) for texts in chats])
    texts = {seq: own_text(body) for seq, body in log.items()}
    assert [Abridged(b).whole(texts) if is_abridged(b) else b for b in log.values()] == bodies


def test_another_reader_sees_a_newer_event_with_its_small_fields():
    abridged = stored([request(BLOCKS), request([*BLOCKS, "New."])])[2]
    event = Envelope.model_validate_json(abridged).data
    assert (type(event), event.call, event.chat) == (UnknownEvent, "c", None)
    assert len(abridged) < len(request(BLOCKS)) / 4


def test_an_event_never_refers_to_another_scope():
    assert not is_abridged(stored([request(BLOCKS)] * 2, ("other", "t"))[2])


@given(CHATS)
def test_a_packed_scope_reads_back_byte_for_byte(chats):
    packer, bodies = Packer("default"), [request(texts, data="A" * 5000) for texts in chats]
    for seq, body in enumerate(bodies):
        packer.add(seq, "g", ("llm.requested", "task.submitted")[seq % 2], body)
    assert [e.body(packer.parts).encode() for e in unpack(packer.packed())] == bodies


def test_two_clients_share_no_part():
    packers = Packer("a"), Packer("b")
    for packer in packers:
        packer.add(1, "g", "llm.requested", request(BLOCKS))
    assert packers[0].parts
    assert not packers[0].parts.keys() & packers[1].parts.keys()
