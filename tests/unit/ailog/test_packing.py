from hypothesis import given
from hypothesis import strategies as st

from shunter.ailog.archive.packing import Packer, unpack
from shunter.bus.log import new_envelope
from shunter.bus.subjects import LaneId
from shunter_schemas import PLAN, Chat, LlmRequested, Message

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


@given(CHATS)
def test_a_packed_scope_reads_back_byte_for_byte(chats):
    packer, bodies = Packer("default"), [body_of(request(texts)) for texts in chats]
    bodies = [body.replace(b'"call":"c"', b'"data":"%b"' % (b"A" * 5000)) for body in bodies]
    for seq, body in enumerate(bodies):
        packer.add(seq, "g", ("llm.requested", "task.submitted")[seq % 2], body)
    assert [e.body(packer.parts) for e in unpack(packer.packed())] == bodies


def test_two_clients_share_no_part():
    packers = Packer("a"), Packer("b")
    for packer in packers:
        packer.add(1, "g", "llm.requested", body_of(request(BLOCKS)))
    assert packers[0].parts
    assert not packers[0].parts.keys() & packers[1].parts.keys()
