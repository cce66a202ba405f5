import pytest

from shunter.config.models import ModelConfig
from shunter.llm.faults import Fault
from shunter.llm.providers.errors import fault_of
from shunter.llm.replies import check
from shunter.testing.model import ScriptedError
from shunter_schemas import Chat, RawToolCall, Response, ToolSpec

CHAT = Chat(messages=(), tools=[ToolSpec(name="read_file", description="", parameters={})])
CALL = '{"name": "read_file", "arguments": {"path": "a"}}'


def reply_to(text, finish_reason="stop"):
    return check(CHAT, Response(text=text, finish_reason=finish_reason), "c")


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"```json\n{CALL}\n```",
        f"I'll look.\n<tool_call>\n{CALL}\n</tool_call>",
        CALL.replace("arguments", "parameters"),
        '{"function": {"name": "read_file", "arguments": "{\\"path\\": \\"a\\"}"}}',
    ],
)
def test_a_tool_call_written_as_text_is_recovered(text):
    (call,) = reply_to(text).tool_calls
    assert (call.id, call.name, call.arguments) == ("c-1", "read_file", {"path": "a"})


@pytest.mark.parametrize(
    "text",
    [
        f"I will now call {CALL} for you.",
        '<tool_call>{"name": "read_file", "argu',
        f'<tool_call>{CALL}</tool_call><tool_call>{{"name"',
        "<function=read_file><parameter=path>a</parameter></function>",
        'read_file(path="a")',
    ],
)
def test_what_only_looks_like_a_call_is_asked_again_and_never_an_answer(text):
    with pytest.raises(Fault) as raised:
        reply_to(text)
    assert (raised.value.failure.code, raised.value.retry) == ("malformed_call", True)


@pytest.mark.parametrize("text", ["I used read_file(path) to look.", '{"name": "Ada"}', "42", "[]"])
def test_an_ordinary_answer_is_left_alone(text):
    assert (reply_to(text).text, reply_to(text).tool_calls) == (text, ())


def test_a_call_in_text_that_was_cut_off_does_not_run():
    with pytest.raises(Fault) as raised:
        reply_to(f"<tool_call>{CALL}</tool_call> and th", "length")
    assert raised.value.failure.code == "cut_off"


def test_missing_and_repeated_ids_are_replaced():
    raw = [RawToolCall(id=id, name="read_file", arguments="") for id in ("x", "x", "")]
    reply = check(CHAT, Response(tool_calls=raw, finish_reason="stop"), "c")
    assert [call.id for call in reply.tool_calls] == ["x", "c-2", "c-3"]


@pytest.mark.parametrize(
    ("header", "wait"),
    [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None), ("-1", None)],
)
def test_retry_after_is_seconds_or_a_date(header, wait):
    error = ScriptedError("Slow down.", 429, {"retry-after": header})
    assert fault_of(error, ModelConfig(id="x/y"), ()).wait == wait
