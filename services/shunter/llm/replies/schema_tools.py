"""Tools for a model that has no native tool calls: its choice of tool is a structured reply."""

import json
from contextlib import suppress

from pydantic_core import from_json

from shunter.base.json_schema import rebased
from shunter.base.text import compact
from shunter.prompting.prompts import Prompts
from shunter_schemas import Chat, Json, Message, ReplySchema

from ..faults import unparsable
from .checking import Reply, tool_calls

ANSWER = "final_answer"


def replies_by_choice(chat: Chat) -> bool:
    """A chat that grows keeps its form even when it allows no tool, or the cache would miss."""
    return chat.tool_choice != "none" or chat.grows


def adapt(prompts: Prompts, chat: Chat) -> Chat:
    """A copy of the chat for a model without native tools: it has no tools and no tool messages."""
    messages = [_flattened(message) for message in chat.messages]
    if not replies_by_choice(chat):
        # Calls in JSON would only teach a small model to answer in JSON.
        plain = (
            new for new, old in zip(messages, chat.messages, strict=True) if not old.tool_calls
        )
        return _without_tools(chat, tuple(plain), chat.reply_schema)

    listing = "\n".join(
        f"- {tool.name}({', '.join(tool.parameters.get('properties', {}))}): {tool.summary}"
        for tool in chat.tools
    )
    # A small model follows example turns far better than it follows instructions. They must have
    # the schema's keys in its order, or the grammar forces on it what it didn't mean to write.
    prompt = "must_choose_tool" if chat.tool_choice == "required" else "choose_tool"
    rules, *examples = prompts.messages(prompt, tools=listing)
    own = [messages.pop(0).content] if messages[0].role == "system" else []
    system = Message(role="system", content="\n\n".join([*own, rules.content]))
    schemas = {tool.name: tool.parameters for tool in chat.tools if chat.tool_choice != "none"}
    if chat.tool_choice != "required":
        schemas[ANSWER] = chat.reply_schema.json_schema if chat.reply_schema else {"type": "string"}
    choices = {name: rebased(schema, f"#/$defs/{name}") for name, schema in schemas.items()}
    referred = {name: schema for name, schema in choices.items() if schema != schemas[name]}
    if ANSWER in choices:
        choices[ANSWER] = _answer(choices[ANSWER])
    schema: Json = {"type": "object", "anyOf": [_choice(*choice) for choice in choices.items()]}
    if referred:
        schema["$defs"] = referred
    shape = ReplySchema(name="tool", json_schema=schema)
    return _without_tools(chat, (system, *examples, *messages), shape)


def restore(reply: Reply, call: str) -> Reply:
    """The reply to an adapted chat, as a model with native tool calls would have given it."""
    if reply.parsed is None:
        return reply
    name, arguments = reply.parsed["tool"], reply.parsed["arguments"]
    if name != ANSWER:
        return Reply("", tool_calls([("", name, arguments)], call))
    if not isinstance(value := arguments["text"], str):
        return Reply(compact(value), parsed=value if isinstance(value, dict) else None)
    if not value.strip():
        raise unparsable("empty", "The answer is empty.")
    return Reply(value)


def require_no_call_in_answer(reply: Reply, chat: Chat) -> None:
    """A small model may copy one of its earlier calls into the text of its answer."""
    if reply.tool_calls or reply.parsed is not None:
        return
    with suppress(ValueError):
        match from_json(reply.text):
            case {"tool": str(name), "arguments": dict()} if any(
                t.name == name for t in chat.tools
            ):
                raise unparsable(
                    "call_as_answer",
                    f"The text of {ANSWER} is a tool call. Call a tool, or answer in plain words.",
                )


def _without_tools(chat: Chat, messages: tuple[Message, ...], shape: ReplySchema | None) -> Chat:
    return Chat(messages=messages, reply_schema=shape, sampling=chat.sampling, grows=chat.grows)


def _answer(text: Json) -> Json:
    return {
        "type": "object",
        "properties": {"text": text},
        "required": ["text"],
        "additionalProperties": False,
    }


def _choice(name: str, parameters: Json) -> Json:
    return {
        "type": "object",
        "properties": {"tool": {"enum": [name]}, "arguments": parameters},
        "required": ["tool", "arguments"],
    }


def _flattened(message: Message) -> Message:
    if message.role == "tool":
        return Message(
            role="user", content=f"The tool returned:\n{message.content}", images=message.images
        )
    if message.tool_calls:
        calls = ({"tool": call.name, "arguments": call.arguments} for call in message.tool_calls)
        lines = [message.content, *(json.dumps(call, ensure_ascii=False) for call in calls)]
        return Message(role="assistant", content="\n".join(filter(None, lines)))
    return message
