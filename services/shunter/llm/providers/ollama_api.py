"""Ollama's own protocol, which alone can set a model's context and how long it stays loaded."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from shunter.base.json_schema import self_contained
from shunter.config.models import CPU, OLLAMA, ModelConfig
from shunter.protocols.ollama import chunk_of, is_no_time, think_value
from shunter.protocols.reading import SAMPLERS
from shunter_schemas import Embedding, Json

from ..faults import refused
from . import Embedded
from .server import HttpServer

_SAME_NAME = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "frequency_penalty",
    "presence_penalty",
)
_OPTIONS = {"max_tokens": "num_predict"} | {name: name for name in (*_SAME_NAME, *SAMPLERS)}


class Ollama:
    def __init__(self, config: ModelConfig, server: HttpServer) -> None:
        self._config = config
        self._server = server

    def ignores(self, request: Json) -> list[str]:
        unknown: list[str] = [
            name for name in ("thinking_budget", "parallel_tool_calls") if name in request
        ]
        if request.get("tool_choice") == "required":
            unknown.append("tool_choice")
        return unknown

    def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        shape = request.get("response_format")
        tools = [_tool(tool) for tool in request.get("tools") or ()] or None
        asked = {
            "messages": _messages(request["messages"]),
            "tools": None if request.get("tool_choice") == "none" else tools,
            "format": shape and shape.get("json_schema", {}).get("schema", "json"),
        }
        return self._generate("api/chat", asked, request)

    def complete(self, request: Json) -> AsyncGenerator[Json, None]:
        asked = {"prompt": request["prompt"], "suffix": request.get("suffix")}
        return self._generate("api/generate", asked, request)

    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded:
        truncate = None if how.truncate else False
        asked = {"input": texts, "truncate": truncate, "dimensions": how.dimensions}
        reply = await self._server.ask("api/embed", self._body(asked, {}, context))
        return Embedded(reply["embeddings"], reply.get("prompt_eval_count"))

    async def _generate(self, path: str, asked: Json, request: Json) -> AsyncGenerator[Json, None]:
        # By default it drops what doesn't fit the context, and answers as if nothing happened.
        asked = asked | {"stream": True, "truncate": None if request.get("truncate") else False}
        asked["think"] = think_value(request["think"]) if "think" in request else None
        options = _given({theirs: request.get(ours) for ours, theirs in _OPTIONS.items()})
        body = self._body(asked, self._config.options | options, request.get("context"))
        called = False
        async with aclosing(self._server.documents(path, body)) as lines:
            async for line in lines:
                called |= bool((line.get("message") or {}).get("tool_calls"))
                yield line and chunk_of(line | {"done_reason": "tool_calls"} if called else line)

    def _body(self, asked: Json, options: Json, context: int | None) -> Json:
        config = self._config
        own = {"model": config.id.removeprefix(OLLAMA), "keep_alive": keep_alive_of(config)}
        return _given(asked | own | {"options": options | load_options(config, context)})


def load_options(config: ModelConfig, num_ctx: int | None) -> Json:
    """Every request must carry the same, or Ollama loads the model again."""
    return _given({"num_ctx": num_ctx, "num_gpu": 0 if config.gpu == CPU else None})


def keep_alive_of(config: ModelConfig, asked: object = None) -> object:
    """The call's, or else the config's. In a queue, no time at all is for the queue to honour."""
    keep_alive = config.kept_for if asked is None else asked
    return None if config.swappable and is_no_time(keep_alive) else keep_alive


def _tool(tool: Json) -> Json:
    """Ollama would drop a `$ref`, and refuses a property whose schema is `true`."""
    function = tool["function"]
    return tool | {"function": function | {"parameters": self_contained(function["parameters"])}}


def _messages(messages: list[Json]) -> list[Json]:
    """Ollama's form of the messages.

    A result gets its tool's name, as some templates know no ids.
    """
    tool_names: dict[str | None, str] = {}
    converted = []
    for message in messages:
        tool_names |= {use["id"]: use["function"]["name"] for use in message.get("tool_calls", ())}
        converted.append(_message(message, tool_names.get(message.get("tool_call_id"))))
    return converted


def _message(message: Json, tool_name: str | None) -> Json:
    own = {"role": message["role"], "tool_call_id": message.get("tool_call_id")}
    own["tool_name"] = tool_name
    own |= {"content": message["content"], "thinking": message.get("reasoning_content")}
    if isinstance(parts := message["content"], list):
        own["content"] = "\n".join(part["text"] for part in parts if "text" in part)
        own["images"] = [_image(part["image_url"]["url"]) for part in parts if "text" not in part]
    if uses := message.get("tool_calls"):  # Their arguments are an object, not the text of one.
        own["tool_calls"] = [
            use | {"function": function | {"arguments": json.loads(function["arguments"])}}
            for use, function in ((use, use["function"]) for use in uses)
        ]
    return _given(own)


def _image(url: str) -> str:
    if not url.startswith("data:"):
        raise refused("image_url", "Ollama fetches no image. Send its data in place of its URL.")
    return url.partition(",")[2]


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}
