"""A chat as a request in OpenAI's format, which every provider here takes."""

import json
from collections.abc import Iterator
from itertools import groupby

from shunter.config.models import ModelConfig
from shunter.protocols.openai_chat import block_of
from shunter_schemas import Chat, Json, Message, Sampling, Thought

_IMAGES_FOLLOW = "These images are part of the tool results above."


def request_for(chat: Chat, model: ModelConfig) -> Json:
    sampling = chat.sampling or Sampling()
    request = sampling.model_dump(mode="json", exclude_none=True, exclude={"options"})
    request |= sampling.options
    if chat.completion:
        suffix = chat.completion.model_dump(exclude_none=True)
        return request | {"prompt": chat.messages[0].content} | suffix
    request["messages"] = [_message(each, model) for each in _images_apart(chat.messages)]
    if model.marks_cache(chat):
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


def merged(defaults: Json, body: Json) -> Json:
    """The body, with the defaults that it lacks, at any depth."""
    whole = dict(body)
    for name, default in defaults.items():
        if isinstance(default, dict) and isinstance(body.get(name), dict):
            whole[name] = merged(default, body[name])
        elif body.get(name) is None:
            whole[name] = default
    return whole


def _images_apart(messages: tuple[Message, ...]) -> Iterator[Message]:
    """A tool's message can't have images, so they follow in one of the user's."""
    for is_tool, run in groupby(messages, key=lambda message: message.role == "tool"):
        images = []
        for message in run:
            moved = message.images if is_tool else ()
            images += [image.model_copy(update={"at": len(_IMAGES_FOLLOW)}) for image in moved]
            yield message.model_copy(update={"images": ()}) if moved else message
        if images:
            yield Message(role="user", content=_IMAGES_FOLLOW, images=tuple(images))


def _message(message: Message, model: ModelConfig) -> Json:
    plain: Json = {"role": message.role}
    plain["content"] = list(_parts(message)) if message.images else message.content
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
    if message.cache_control and model.takes_cache_marks:
        (plain["content"][-1] if message.images else plain)["cache_control"] = message.cache_control
    return plain | _reasoning(message.reasoning, model)


def _parts(message: Message) -> Iterator[Json]:
    start = 0
    for image in [*message.images, None]:
        if text := message.content[start : image.at if image else None].strip("\n"):
            yield {"type": "text", "text": text}
        if image:
            start = image.at
            yield {
                "type": "image_url",
                "image_url": image.model_dump(exclude={"at"}, exclude_none=True),
            }


def _reasoning(thoughts: tuple[Thought, ...], model: ModelConfig) -> Json:
    """A signed block goes only to the provider that can check it."""
    signed = [thought for thought in thoughts if thought.signature]
    if model.id.startswith("openrouter/") and signed:
        return {"reasoning_details": list(map(_detail, signed))}
    if model.is_claude and not model.ollama_base and not model.id.startswith("openai/"):
        return {"thinking_blocks": list(map(block_of, signed))} if signed else {}
    text = "".join(thought.text for thought in thoughts)
    refuses_it = model.id.startswith(("groq/", "mistral/", "cerebras/", "gemini/"))
    return {"reasoning_content": text} if text and not refuses_it else {}


def _detail(thought: Thought) -> Json:
    labels = thought.model_dump(include={"format", "id"})
    if thought.redacted:
        return {"type": "reasoning.encrypted", "data": thought.signature, **labels}
    return {
        "type": "reasoning.text",
        "text": thought.text,
        "signature": thought.signature,
        **labels,
    }
