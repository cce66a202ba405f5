"""A chat as a request in OpenAI's format, which every provider here takes."""

import json

from shunter_schemas import Json, LlmStarted, Message


def request_for(attempt: LlmStarted, *, cache_points: bool = False) -> Json:
    chat = attempt.chat
    request: Json = {
        **(chat.sampling.model_dump(mode="json", exclude_none=True) if chat.sampling else {}),
        "messages": [_message(message) for message in chat.messages],
        "temperature": attempt.temperature,
        "max_tokens": attempt.max_output_tokens,
    }
    if cache_points:
        # The first mark outlasts a summary. The next call looks back, and finds the second.
        for message in (request["messages"][0], request["messages"][-1]):
            message["cache_control"] = {"type": "ephemeral"}
    if chat.tools:
        request["tools"] = [{"type": "function", "function": t.model_dump()} for t in chat.tools]
        if chat.tool_choice != "auto":
            request["tool_choice"] = chat.tool_choice
    schema = chat.reply_schema if chat.reply_schema and chat.reply_schema.enforced else None
    if schema and schema.json_schema == {"type": "object"}:
        request["response_format"] = {"type": "json_object"}
    elif schema:
        # A copy, as litellm rewrites a schema in place to suit the provider.
        named = {"name": schema.name, "schema": schema.model_dump()["json_schema"]}
        request["response_format"] = {"type": "json_schema", "json_schema": named}
    return request


def _message(message: Message) -> Json:
    plain: Json = {"role": message.role, "content": message.content}
    if message.tool_call_id:
        plain["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        plain["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return plain
