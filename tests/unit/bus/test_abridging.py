from hypothesis import given
from hypothesis import strategies as st

from shunter.ailog.archive.packing import Packer, unpack
from shunter.bus.abridging import Abridged, Sources, is_abridged, own_text
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Chat, Envelope, LlmRequested, Message, UnknownEvent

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


def request(texts, call="c"):
    chat = Chat(messages=[Message(role="user", content=text) for text in texts])
    event = LlmRequested(call=call, action="act", chat=chat, reply_to=PLAN)
    return new_envelope(event, LaneId(*SCOPE, "g"), 1, "test", None)


def body_of(envelope):
    return envelope.model_dump_json().encode()


def stored(envelopes, scope=SCOPE, redact=str):
    sources, log = Sources(), {}
    for seq, envelope in enumerate(envelopes, 1):
        log[seq], *known = sources.abridge(scope if seq > 1 else SCOPE, envelope, redact)
        sources.add(SCOPE, seq, *known)
    return log


def read_back(log):
    texts = {seq: own_text(body) for seq, body in log.items()}
    events = (Abridged(body) if is_abridged(body) else body for body in log.values())
    return [e if isinstance(e, bytes) else e.whole(e.fields(texts)) for e in events]


@given(CHATS)
def test_every_event_reads_back_byte_for_byte(chats):
    requests = [request(texts) for texts in chats]
    assert read_back(stored(requests)) == [*map(body_of, requests)]


@given(st.lists(TEXTS, min_size=2, max_size=12))
def test_a_growing_chat_that_is_asked_twice_stores_each_text_once(texts):
    requests = [request([*BLOCKS, *texts[: n // 2]]) for n in range(2 * len(texts) + 2)]
    log = stored(requests)
    assert read_back(log) == [*map(body_of, requests)]
    assert max(len(own_text(log[seq])) for seq in range(2, len(log) + 1, 2)) < 50 * len(texts)


def test_a_secret_is_in_no_piece_and_no_other_field():
    requests = [request(BLOCKS), request([*BLOCKS, "It is hunter2."], call="hunter2")]
    log = stored(requests, redact=lambda text: text.replace("hunter2", "***"))
    assert is_abridged(log[2])
    assert read_back(log)[1] == body_of(requests[1]).replace(b"hunter2", b"***")


def test_another_reader_sees_a_newer_event_with_its_small_fields():
    abridged = stored([request(BLOCKS), request([*BLOCKS, "New."])])[2]
    event = Envelope.model_validate_json(abridged).data
    assert (type(event), event.call, event.chat) == (UnknownEvent, "c", None)
    assert len(abridged) < len(body_of(request(BLOCKS))) / 4


def test_an_event_never_refers_to_another_scope():
    assert not is_abridged(stored([request(BLOCKS)] * 2, ("other", "t"))[2])


@given(CHATS)
def test_a_packed_scope_reads_back_byte_for_byte(chats):
    packer, bodies = Packer("default"), [body_of(request(texts)) for texts in chats]
    bodies = [body.replace(b'"call":"c"', b'"data":"%b"' % (b"A" * 5000)) for body in bodies]
    for seq, body in enumerate(bodies):
        packer.add(seq, "g", ("llm.requested", "task.submitted")[seq % 2], body)
    assert [e.body(packer.parts).encode() for e in unpack(packer.packed())] == bodies


def test_two_clients_share_no_part():
    packers = Packer("a"), Packer("b")
    for packer in packers:
        packer.add(1, "g", "llm.requested", body_of(request(BLOCKS)))
    assert packers[0].parts
    assert not packers[0].parts.keys() & packers[1].parts.keys()
