"""OpenAI's protocol: chat completions, embeddings and models."""

import base64
import json
import struct
import time
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from shunter.base.text import parse_json
from shunter_schemas import Chat, Embedding, Json, Message, Sampling, ToolCall
from shunter_schemas.chat import Temperature

from ..auth.identity import Client
from ..context import Bus
from ..problems import openai_error
from . import calls
from .calls import Calling, Positive, Tool, unsupported
from .relay import Dialect, Relay, Result, StreamingDialect, StreamingRelay

router = APIRouter(tags=["OpenAI's protocol"])


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return content or ""
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("Shunter takes only parts that are text")
    return "\n".join(part["text"] for part in content)


def _arguments(given: Any) -> Any:
    return parse_json(given.strip() or "{}") if isinstance(given, str) else given


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class _Called(BaseModel):
    name: str
    arguments: Annotated[Json, BeforeValidator(_arguments)] = {}


class _ToolCall(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    @property
    def message(self) -> Message:
        return Message(
            role="system" if self.role == "developer" else self.role,
            content=self.content,
            tool_calls=tuple(ToolCall(id=c.id, **dict(c.function)) for c in self.tool_calls or ()),
            tool_call_id=self.tool_call_id,
        )


class _Schema(BaseModel):
    name: str = "reply"
    json_schema: Json = Field(alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = _Schema(schema={"type": "object"})


class _ChatRequest(BaseModel):
    model: str
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | Tool | None = None
    response_format: _Format | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    temperature: Temperature | None = None
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: Annotated[list[str] | None, BeforeValidator(_as_list)] = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    n: Literal[1] | None = None
    logprobs: Annotated[Any, AfterValidator(unsupported("logprobs"))] = None
    functions: Annotated[Any, AfterValidator(unsupported("functions; send them as tools"))] = None

    @model_validator(mode="after")
    def _keep_the_chosen_tool(self) -> Self:
        if isinstance(self.tool_choice, Tool):
            name = self.tool_choice.function.name
            self.tools = [tool for tool in self.tools or () if tool.function.name == name]
            if not self.tools:
                raise ValueError(f'tool_choice names "{name}", which is not among the tools')
        return self

    @property
    def chat(self) -> Chat:
        wishes = self.model_dump(include=set(Sampling.model_fields))
        wishes["max_tokens"] = self.max_completion_tokens or self.max_tokens
        format, choice = self.response_format, self.tool_choice or "auto"
        schema = format.json_schema if format and format.type != "text" else None
        return Chat(
            messages=tuple(each.message for each in self.messages),
            tools=tuple(tool.spec for tool in self.tools or ()),
            tool_choice="required" if isinstance(choice, Tool) else choice,
            reply_schema=calls.reply_schema(schema.name, schema.json_schema) if schema else None,
            sampling=Sampling(**wishes),
        )


class _EmbeddingRequest(BaseModel):
    model: str
    input: Annotated[list[str], BeforeValidator(_as_list), Field(min_length=1, max_length=2048)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Positive | None = None


@router.post("/chat/completions")
async def complete_chat(caller: Calling, request: Request) -> Response:
    """`model` is a configured model, a tier or `auto`. Over the budget, the status is 402."""
    body = await calls.parse(request, _ChatRequest)
    with_usage = bool((body.stream_options or {}).get("include_usage"))
    call, dialect = caller.request(body.model, body.chat), _Completion(body.model, with_usage)
    return (StreamingRelay if body.stream else Relay)(caller, call, dialect)


@router.post("/embeddings")
async def embed(caller: Calling, request: Request) -> Response:
    """The AI log gets the texts, and not the vectors."""
    body = await calls.parse(request, _EmbeddingRequest)
    call = caller.embedding(body.model, body.input, Embedding(dimensions=body.dimensions))
    return Relay(caller, call, _Embeddings(body.model, body.encoding_format == "base64"))


@router.get("/models")
async def list_models(client: Client, bus: Bus) -> Json:
    """The configured models, the tiers that are set, and `auto`."""
    return {"object": "list", "data": [_model(name) for name in await calls.names(bus, client)]}


@router.get("/models/{name:path}")
async def get_model(client: Client, bus: Bus, name: str) -> Json:
    """One item of the list."""
    return _model(calls.resolve(bus.config, name) or calls.AUTO)


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "shunter"}


@dataclass
class _Completion(StreamingDialect):
    model: str
    with_usage: bool
    created: int = field(default_factory=lambda: int(time.time()))
    role_sent: bool = False

    media_type = "text/event-stream"
    error = staticmethod(openai_error)

    def whole(self, id: str, result: Result) -> Json:
        message = {"role": "assistant", "content": None, **_said(result.text, result.reasoning)}
        if result.tool_calls:
            message["tool_calls"] = _calls(result)
        elif not result.text:
            message["content"] = ""
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(result)}
        return self._document(id, "chat.completion", [choice]) | _usage(result)

    def piece(self, id: str, text: str, reasoning: str) -> list[Json]:
        return [self._chunk(id, _said(text, reasoning))]

    def ending(self, id: str, result: Result) -> list[Json]:
        calls = [{"index": index, **call} for index, call in enumerate(_calls(result))]
        chunks = [self._chunk(id, {"tool_calls": calls})] if calls else []
        chunks.append(self._chunk(id, {}, _finish_reason(result)))
        if self.with_usage:
            chunks.append(self._document(id, "chat.completion.chunk", []) | _usage(result))
        return chunks

    def frame(self, documents: list[Json], *, last: bool) -> str:
        lines = [*map(json.dumps, documents), *(["[DONE]"] if last else [])]
        return "".join(f"data: {line}\n\n" for line in lines)

    def _chunk(self, id: str, delta: Json, finish_reason: str | None = None) -> Json:
        if not self.role_sent:
            delta, self.role_sent = {"role": "assistant", **delta}, True
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._document(id, "chat.completion.chunk", [choice])

    def _document(self, id: str, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"chatcmpl-{id}", "object": kind, "created": self.created}
        return head | {"model": self.model, "choices": choices}


@dataclass
class _Embeddings(Dialect):
    model: str
    packed: bool

    error = staticmethod(openai_error)

    def whole(self, id: str, result: Result) -> Json:
        def encoded(vector: list[float]) -> Any:
            if not self.packed:
                return vector
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

        data = [
            {"object": "embedding", "index": index, "embedding": encoded(vector)}
            for index, vector in enumerate(result.vectors)
        ]
        return {"object": "list", "model": self.model, "data": data} | _usage(result)


def _said(text: str, reasoning: str) -> Json:
    return {
        name: part for name, part in (("content", text), ("reasoning_content", reasoning)) if part
    }


def _calls(result: Result) -> list[Json]:
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in result.tool_calls
    ]


def _finish_reason(result: Result) -> str:
    return "tool_calls" if result.tool_calls else "length" if result.cut else "stop"


def _usage(result: Result) -> Json:
    if (usage := result.usage) is None:
        return {"usage": None}
    counts = usage.model_dump(include={"prompt_tokens", "completion_tokens", "total_tokens"})
    if usage.cached_tokens is not None:
        counts["prompt_tokens_details"] = {"cached_tokens": usage.cached_tokens}
    return {"usage": counts}
