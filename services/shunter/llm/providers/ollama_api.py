"""Ollama's own protocol, which alone can set a model's context and how long it stays loaded."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import count

from shunter.base.json_schema import self_contained
from shunter.config.models import CPU, OLLAMA
from shunter_schemas import Embedding, Json

from . import Embedded
from .direct import Direct

_OPTIONS = {"max_tokens": "num_predict"} | {
    name: name for name in ("temperature", "top_p", "top_k", "seed", "stop")
}


class Ollama(Direct):
    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        calls = count()
        async with aclosing(self.documents("api/chat", self._chat(request), b"")) as lines:
            async for line in lines:
                message = line.get("message") or {}
                uses = [use | {"index": next(calls)} for use in message.get("tool_calls") or ()]
                delta = {"content": message.get("content"), "tool_calls": uses}
                choice = {"delta": delta | {"reasoning_content": message.get("thinking")}}
                chunk = {"model": line.get("model"), "choices": [choice]}
                if line.get("done"):
                    ending = "tool_calls" if next(calls) else line.get("done_reason") or "stop"
                    chunk |= {"choices": [choice | {"finish_reason": ending}], **_usage(line)}
                yield chunk

    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded:
        asked = {"input": texts, "truncate": how.truncate, "dimensions": how.dimensions}
        reply = await self.ask("api/embed", self._body(asked, {}, context))
        return Embedded(reply["embeddings"], reply.get("prompt_eval_count"))

    def _chat(self, request: Json) -> Json:
        shape = request.get("response_format")
        tools = [_tool(tool) for tool in request.get("tools") or ()] or None
        asked = {
            "messages": [_message(message) for message in request["messages"]],
            # Ollama has no tool_choice.
            "tools": None if request.get("tool_choice") == "none" else tools,
            "format": shape and shape.get("json_schema", {}).get("schema", "json"),
            "think": request.get("think"),
            "stream": True,
            # By default it drops what doesn't fit the context, and answers as if nothing happened.
            "truncate": False,
            "shift": False,
        }
        options = {theirs: request.get(ours) for ours, theirs in _OPTIONS.items()}
        return self._body(asked, options, request.get("context"))

    def _body(self, asked: Json, options: Json, context: int | None) -> Json:
        config = self.config
        # Every request must carry the same two, or Ollama loads the model again.
        load = {"num_ctx": context or config.context, "num_gpu": 0 if config.gpu == CPU else None}
        own = {"model": config.id.removeprefix(OLLAMA), "keep_alive": config.keep_alive}
        return _given(asked | own | {"options": _given(options | load)})


def _tool(tool: Json) -> Json:
    """Ollama would drop a `$ref`, and refuses a property whose schema is `true`."""
    function = tool["function"]
    return tool | {"function": function | {"parameters": self_contained(function["parameters"])}}


def _message(message: Json) -> Json:
    """A call's arguments are an object here, and not the text of one."""
    uses = [
        use
        | {"function": use["function"] | {"arguments": json.loads(use["function"]["arguments"])}}
        for use in message.get("tool_calls", ())
    ]
    return message | {"tool_calls": uses} if uses else message


def _usage(line: Json) -> Json:
    """Ollama leaves a count of 0 out."""
    asked, said = line.get("prompt_eval_count", 0), line.get("eval_count", 0)
    usage = {"prompt_tokens": asked, "completion_tokens": said, "total_tokens": asked + said}
    return {"usage": usage} if asked or said else {}


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}
