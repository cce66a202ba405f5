"""OpenAI's chat completions."""

import json
import time
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from shunter_schemas import Chat, Image, Json, Message, ReplySchema, Response, Thought, Usage
from shunter_schemas.chat import Temperature

from . import reading
from .api import Api, Dialect, Pings, Writer, call_delta
from .reading import AS_PARTS, Limit, Request, Shape, Texts, ToolChoice

ANY_OBJECT = {"type": "object"}

_ERROR_TYPES = {401: "authentication_error", 402: "insufficient_quota", 429: "rate_limit_error"}
_USUAL_TIERS = (None, "auto", "default", "flex")


class OpenAi(Dialect):
    protocol = "openai"
    last_frame = b"data: [DONE]\n\n"
    limit_fields = ("max_completion_tokens", "n_predict", "max_tokens")

    def frame(self, document: Json) -> bytes:
        return f"data: {json.dumps(document)}\n\n".encode()

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return openai_error(status, message, code)

    def pings(self, body: Json, id: str) -> Pings:
        return Pings(b": ping\n\n")

    def thinking(self, body: Json, think: bool | str, *, own_server: bool) -> Json:
        if {"reasoning_effort", "reasoning", "chat_template_kwargs", "thinking"} & set(body):
            return {}
        return thinking_fields(think, own_server=own_server)

    def unpriced(self, body: Json) -> str | None:
        return unpriced_field(body)


def openai_error(status: int, message: str, code: str | None = None) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def thinking_fields(think: bool | str, *, own_server: bool) -> Json:
    """llama.cpp and vLLM turn reasoning on and off in the chat template."""
    if not own_server:
        return {"reasoning_effort": {True: "medium", False: "none"}.get(think, think)}  # type: ignore[arg-type]
    level = {"reasoning_effort": think} if isinstance(think, str) else {}
    return {"chat_template_kwargs": {"enable_thinking": bool(think)}, **level}


def unpriced_field(body: Json) -> str | None:
    """`models` and `plugins` are OpenRouter's. A `conversation` is a prompt that we don't see."""
    fields = ("web_search_options", "audio", "models", "plugins", "background", "conversation")
    if name := next(filter(body.get, fields), None):
        return name
    if name := next((n for n in ("n", "best_of") if type(body.get(n) or 1) is not int), None):
        return name
    if body.get("service_tier") not in _USUAL_TIERS:
        return "service_tier"
    cache = body.get("prompt_cache_options")
    if isinstance(cache, dict) and cache.get("ttl") not in (None, "30m"):
        return "prompt_cache_options.ttl"
    return hosted_tool(body, ("function", "custom", "namespace", "local_shell", "apply_patch"))


def hosted_tool(body: Json, callers_own: tuple[str, ...]) -> str | None:
    """The first tool that the provider itself would run."""
    tools = body.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        kind = tool.get("type") if isinstance(tool, dict) else None
        if isinstance(kind, str) and not kind.startswith(callers_own):
            return f'the tool "{kind[:80]}"'
    return None


class Function(Shape):
    name: Annotated[str, Field(min_length=1)]
    description: str = ""
    parameters: Json | None = None


class Tool(Shape):
    type: Literal["function"] = "function"
    function: Function


class _ImageUrl(Shape):
    url: str
    detail: str | None = None


class _Part(Shape):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    image_url: _ImageUrl | str = ""
    cache_control: Json | None = None


class _Called(Shape):
    silent = ("parsed_arguments",)

    name: str
    arguments: str | Json = ""


class _ToolCall(Shape):
    silent = ("type", "index")

    id: str
    function: _Called


class _Message(Shape):
    silent = ("annotations", "parsed")

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Part], AS_PARTS] = []
    reasoning_content: str = ""
    reasoning: str = ""
    thinking_blocks: list[Json] = []
    tool_calls: list[_ToolCall] = []
    tool_call_id: str | None = None

    @property
    def thoughts(self) -> tuple[Thought, ...]:
        plain = self.reasoning_content or self.reasoning
        if self.thinking_blocks:
            return tuple(map(thought_of, self.thinking_blocks))
        return (Thought(text=plain),) if plain else ()


def thought_of(block: Json) -> Thought:
    """From a thinking block of Anthropic's, which litellm also puts in OpenAI's messages."""
    if block.get("type") == "redacted_thinking":
        return Thought(signature=block.get("data"), redacted=True)
    return Thought(text=block.get("thinking") or "", signature=block.get("signature") or None)


def block_of(thought: Thought) -> Json:
    if thought.redacted:
        return {"type": "redacted_thinking", "data": thought.signature}
    return {"type": "thinking", "thinking": thought.text, "signature": thought.signature or ""}


class _Schema(Shape):
    silent = ("strict",)

    name: str = "reply"
    json_schema: Json = Field(ANY_OBJECT, alias="schema")


class _Format(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = _Schema()


class _Template(Shape):
    enable_thinking: bool | None = None


class _Reasoning(Shape):
    effort: str | None = None
    enabled: bool | None = None
    """OpenRouter's."""


class Samplers(Shape):
    temperature: Temperature | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    typical_p: float | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    stop: Texts | None = None


class _ChatRequest(Request, Samplers):
    essential = ("n", "logprobs", "logit_bias", "functions", "audio", "grammar", "json_schema")
    silent = ("stream_options",)

    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[Tool] = []
    tool_choice: ToolChoice | Tool = "auto"
    parallel_tool_calls: bool | None = None
    response_format: _Format = _Format(type="text")
    max_tokens: Limit = None
    max_completion_tokens: Limit = None
    reasoning_effort: str | None = None
    reasoning: _Reasoning = _Reasoning()
    chat_template_kwargs: _Template = _Template()

    def chat(self) -> Chat:
        choice, format = self.tool_choice, self.response_format
        functions = (each.function for each in self.tools)
        tools = (reading.tool(f.name, f.description, f.parameters) for f in functions)
        schema = ReplySchema(
            name=format.json_schema.name, json_schema=format.json_schema.json_schema
        )
        wishes = (
            reading.effort(self.reasoning.effort or self.reasoning_effort),
            self.reasoning.enabled,
            self.chat_template_kwargs.enable_thinking,
        )
        return Chat(
            messages=tuple(map(self._message, self.messages)),
            tools=self.chosen(tools, choice.function.name if isinstance(choice, Tool) else None),
            tool_choice="required" if isinstance(choice, Tool) else choice,
            reply_schema=None if format.type == "text" else schema,
            sampling=reading.sampling(
                self,
                max_tokens=self.max_completion_tokens or self.max_tokens,
                think=next((wish for wish in wishes if wish is not None), None),
            ),
        )

    def _message(self, given: _Message) -> Message:
        calls = (self.call(c.id, c.function.name, c.function.arguments) for c in given.tool_calls)
        return self.message(
            "system" if given.role == "developer" else given.role,
            self._parts(given.content),
            tool_calls=tuple(calls),
            tool_call_id=given.tool_call_id,
            reasoning=given.thoughts,
            cache_control=next(filter(None, (part.cache_control for part in given.content)), None),
        )

    def _parts(self, parts: list[_Part]) -> Iterator[str | Image]:
        for part in parts:
            match part.type, part.image_url:
                case "text" | "refusal", _:
                    yield part.text or part.refusal
                case "image_url", _ImageUrl(url=url, detail=detail):
                    yield Image(url=url, detail=detail)
                case "image_url", str(url):
                    yield Image(url=url)
                case _:
                    yield self.unknown_part("messages.content", part.type, part)


class ChatWriter(Writer):
    prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def __init__(self, body: Json, id: str) -> None:
        super().__init__(body, id)
        self._created = int(time.time())
        self._role_sent = False

    def piece(self, text: str, reasoning: str) -> list[Json]:
        return [self._chunk(_said(text, reasoning))]

    def begin_call(self, id: str, name: str) -> list[Json]:
        call = call_delta(self.calls_begun, self.next_call_id(id), name, "")
        return [self._chunk({"tool_calls": [call | {"type": "function"}]})]

    def arguments(self, text: str) -> list[Json]:
        part = {"index": self.calls_begun - 1, "function": {"arguments": text}}
        return [self._chunk({"tool_calls": [part]})]

    def ending(self, response: Response) -> list[Json]:
        rest = self._rest(response)
        for index, call in enumerate(rest.get("tool_calls", ()), self.calls_begun):
            call["index"] = index
        chunks = [self._chunk(rest)] if rest else []
        chunks.append(self._chunk({}, _finish_reason(response)))
        if wants_usage(self.body):
            chunks.append(self._document(self.chunk_kind, []) | usage_of(response.usage))
        return chunks

    def whole(self, response: Response) -> Json:
        message = {"role": "assistant", "content": None if response.tool_calls else ""}
        said = message | _said(response.text, response.reasoning) | self._rest(response)
        choice = self.choice("message", said) | {"finish_reason": _finish_reason(response)}
        return self._document(self.whole_kind, [choice]) | usage_of(response.usage)

    def choice(self, field: str, said: Json) -> Json:
        return {"index": 0, field: said}

    def _rest(self, response: Response) -> Json:
        calls = [
            {"id": call.id, "type": "function", "function": call.model_dump(exclude={"id"})}
            for call in self.calls(response)[self.calls_begun :]
        ]
        rest = {"tool_calls": calls, "thinking_blocks": list(map(block_of, response.signed))}
        return {name: items for name, items in rest.items() if items}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        if not self._role_sent:
            delta, self._role_sent = {"role": "assistant", **delta}, True
        choice = self.choice("delta", delta) | {"finish_reason": finish_reason}
        return self._document(self.chunk_kind, [choice])

    def _document(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"{self.prefix}-{self.id}", "object": kind, "created": self._created}
        return head | {"model": self.model, "choices": choices}


def wants_usage(body: Json) -> bool:
    options = body.get("stream_options")
    return isinstance(options, dict) and bool(options.get("include_usage"))


def _said(text: str, reasoning: str) -> Json:
    """Ollama has one name for the reasoning, and llama.cpp the other."""
    parts = {"content": text, "reasoning_content": reasoning, "reasoning": reasoning}
    return {name: part for name, part in parts.items() if part}


def _finish_reason(response: Response) -> str:
    if response.finish_reason in ("length", "content_filter"):
        return response.finish_reason
    return "tool_calls" if response.tool_calls else "stop"


def usage_of(usage: Usage | None) -> Json:
    if usage is None:
        return {"usage": None}
    counts = usage.model_dump(include={"prompt_tokens", "completion_tokens", "total_tokens"})
    if usage.cached_tokens is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    return {"usage": counts}


def chunk_of(document: Json) -> Json:
    """Also for a whole reply, and for a completion. Only the first choice is logged."""
    choices = []
    for choice in document.get("choices") or ():
        if choice.get("index"):
            continue
        delta = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
        if calls := delta.get("tool_calls"):
            delta = delta | {"tool_calls": [{"index": n, **call} for n, call in enumerate(calls)]}
        choices.append({"delta": delta, "finish_reason": choice.get("finish_reason")})
    return {
        "model": document.get("model"),
        "timings": document.get("timings"),
        "choices": choices,
        "usage": reported_usage(document),
    }


def reported_usage(document: Json) -> Json | None:
    """llama.cpp has the counts in its timings, also where no usage was asked for."""
    if usage := document.get("usage"):
        return {"completion_tokens": 0} | usage if "choices" not in document else usage  # type: ignore[no-any-return]
    if not (timings := document.get("timings")):
        return None
    cached = timings.get("cache_n", 0)
    counts = {"prompt_tokens": timings["prompt_n"] + cached}
    details = {"prompt_tokens_details": {"cached_tokens": cached}}
    return counts | {"completion_tokens": timings["predicted_n"]} | details


API = Api("chat/completions", OpenAi(), "chat", _ChatRequest, ChatWriter, chunk_of)
