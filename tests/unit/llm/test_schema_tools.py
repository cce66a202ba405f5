"""What a model without native tool calls is shown."""

import json

from shunter.llm.replies.schema_tools import adapt
from shunter.prompting.prompt_files import load_prompts
from shunter_schemas import Chat, Message, ToolCall, ToolSpec

TOOL = ToolSpec(name="count", description="Count them.", parameters={"type": "object"})
CALL = ToolCall(id="1", name="count", arguments={"what": "Bären"})


def adapted(said=""):
    messages = (
        Message(role="user", content="How many?"),
        Message(role="assistant", content=said, tool_calls=(CALL,)),
    )
    return adapt(load_prompts(), Chat(messages=messages, tools=(TOOL,)))


def test_every_call_that_is_shown_has_the_keys_that_the_grammar_forces_in_their_order():
    chat = adapted()
    shown = {tuple(json.loads(m.content)) for m in chat.messages if m.role == "assistant"}
    choices = chat.reply_schema.json_schema["anyOf"]
    forced = {tuple(choice[part]) for choice in choices for part in ("properties", "required")}
    assert shown == forced == {("tool", "arguments")}


def test_what_a_model_said_beside_a_call_is_kept():
    assert adapted("I'll count.").messages[-1].content == (
        'I\'ll count.\n{"tool": "count", "arguments": {"what": "Bären"}}'
    )
