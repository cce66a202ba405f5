import json

import pytest

from shunter.config.models import ModelConfig
from shunter.llm.faults import Fault
from shunter.llm.providers.errors import fault_of
from shunter.llm.replies.checking import check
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
        f"<|python_tag|>{CALL}",
        f"[TOOL_CALLS][{CALL}]",
        '[TOOL_CALLS]read_file[ARGS]{"path": "a"}',
        "[read_file(path='a')]",
        "Let me look at it.\n\n[read_file(path='a')]",
        "<|channel|>commentary to=functions.read_file <|constrain|>json"
        '<|message|>{"path":"a"}<|call|>',
        f"Not `<tool_call>` as such, but:\n<tool_call>{CALL}</tool_call>",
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
        "[read_file(path=os.environ)]",
        "I will look: [read_file(path=a)]",
        f"<tool_call>{CALL.replace('read_file', 'remove_file')}</tool_call>",
    ],
)
def test_what_only_looks_like_a_call_is_asked_again_and_never_an_answer(text):
    with pytest.raises(Fault) as raised:
        reply_to(text)
    assert (raised.value.failure.code, raised.value.retry) == ("malformed_call", True)


@pytest.mark.parametrize(
    "text",
    [
        *("I used read_file(path) to look.", '{"name": "Ada"}', "42", "[]", "[print(end='')]"),
        '{"name": "Ada", "parameters": {}}',
        f"A call looks like this:\n\n```\n<tool_call>{CALL}</tool_call>\n```\n\nI ran none.",
        f"```\n{CALL}\n```\nor else\n```\n{CALL}\n```",
        f"The log says:\n> <tool_call>{CALL}</tool_call>",
        "Llama writes it as `[read_file(path='a')]`",
        "Your parser looks for `<tool_call>`.",
    ],
)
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


def test_code_in_a_calls_arguments_is_no_quotation():
    path = "`a` and ```b```"
    written = json.dumps({"name": "read_file", "arguments": {"path": path}})
    (call,) = reply_to(f"<tool_call>{written}</tool_call>").tool_calls
    assert call.arguments == {"path": path}


def test_an_aborted_reply_is_no_answer():
    with pytest.raises(Fault) as raised:
        reply_to("The total is", "abort")
    assert (raised.value.failure.code, raised.value.retry) == ("incomplete", True)


@pytest.mark.parametrize(
    ("words", "status", "code"),
    [
        (
            "error parsing tool call: raw='{', err=unexpected end of JSON input",
            500,
            "malformed_call",
        ),
        ("XML syntax error on line 3: unexpected EOF", 500, "malformed_call"),
        ("Context size has been exceeded.", 500, "busy"),
        ("request (9000 tokens) exceeds the available context size (8192 tokens)", 400, "too_long"),
    ],
)
def test_a_local_servers_errors_are_told_apart(words, status, code):
    fault = fault_of(ScriptedError(words, status, {}), ModelConfig(id="x/y"), CHAT.tools)
    assert (fault.failure.code, fault.retry) == (code, code != "too_long")
