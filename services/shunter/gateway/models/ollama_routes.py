"""Ollama's protocol, for programs that call Ollama today.

Shunter decides what is loaded, and with which context, so `keep_alive` and `num_ctx` are ignored.
"""

import json
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, BaseModel, Field

from shunter_schemas import Chat, Embedding, Json, Message, Sampling, ToolCall
from shunter_schemas.chat import Temperature

from ..auth.identity import Client
from ..context import Bus
from ..problems import ollama_error
from . import calls
from .calls import Caller, Calling, Int32, Positive, Tool, unsupported
from .relay import Dialect, Relay, Result, StreamingDialect, StreamingRelay

router = APIRouter(prefix="/api", tags=["Ollama's protocol"])

NoImages = Annotated[Any, AfterValidator(unsupported("images"))]


class _Called(BaseModel):
    name: str
    arguments: Json = {}


class _ToolCall(BaseModel):
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[_ToolCall] | None = None
    images: NoImages = None


class _Options(Sampling):
    temperature: Temperature | None = None
    num_predict: Int32 | None = None


class _Request(BaseModel):
    model: str
    stream: bool | None = None
    format: Literal["", "json"] | Json | None = None
    options: _Options | None = None
    think: bool | Literal["low", "medium", "high"] | None = None

    def chat(self, messages: list[Message], tools: list[Tool] | None = None) -> Chat:
        options = self.options or _Options()
        limit = max(options.num_predict or 0, 0) or None  # -1 and -2 mean no limit.
        schema = {"type": "object"} if self.format == "json" else self.format
        return Chat(
            messages=tuple(messages),
            tools=tuple(tool.spec for tool in tools or ()),
            reply_schema=calls.reply_schema("reply", schema) if schema else None,
            sampling=Sampling(**dict(options) | {"max_tokens": limit, "think": self.think}),
        )


class _ChatRequest(_Request):
    messages: list[_Message] | None = None
    tools: list[Tool] | None = None


class _GenerateRequest(_Request):
    prompt: str | None = None
    system: str | None = None
    images: NoImages = None
    raw: Annotated[Any, AfterValidator(unsupported("raw prompts"))] = None
    suffix: Annotated[Any, AfterValidator(unsupported("suffix"))] = None
    template: Annotated[Any, AfterValidator(unsupported("template"))] = None
    context: Annotated[Any, AfterValidator(unsupported("context; use /api/chat"))] = None


class _EmbedRequest(BaseModel):
    model: str
    input: str | Annotated[list[str], Field(max_length=2048)] = ""
    truncate: bool | None = None
    dimensions: Positive | None = None


class _OldEmbedRequest(BaseModel):
    model: str
    prompt: Annotated[str, Field(min_length=1)]


@router.post("/chat")
async def chat(caller: Calling, request: Request) -> Response:
    """Streams unless `stream` is false."""
    body = await calls.parse(request, _ChatRequest)
    return _reply(caller, body, body.chat(_messages(body.messages or []), body.tools))


@router.post("/generate")
async def generate(caller: Calling, request: Request) -> Response:
    """A chat of one turn."""
    body = await calls.parse(request, _GenerateRequest)
    system = [Message(role="system", content=body.system)] if body.system else []
    messages = [*system, Message(role="user", content=body.prompt)] if body.prompt else []
    return _reply(caller, body, body.chat(messages))


@router.post("/embed")
async def embed(caller: Calling, request: Request) -> Response:
    """A text that is too long is refused, unless `truncate` is true."""
    body = await calls.parse(request, _EmbedRequest)
    how = Embedding(dimensions=body.dimensions, truncate=bool(body.truncate))
    call, dialect = caller.embedding(body.model, body.input, how), _Embeddings(body.model)
    return Relay(caller, call, dialect) if body.input else JSONResponse(dialect.whole("", Result()))


@router.post("/embeddings")
async def embed_one(caller: Calling, request: Request) -> Response:
    """Ollama's older route, for one text."""
    body = await calls.parse(request, _OldEmbedRequest)
    call = caller.embedding(body.model, body.prompt, Embedding())
    return Relay(caller, call, _Embeddings(body.model, single=True))


@router.get("/tags")
async def list_models(client: Client, bus: Bus) -> Json:
    """The configured models, also by their names in Ollama; the tiers that are set; and `auto`."""
    served = (model.served_name for model in bus.config.models.values() if model.ollama_base)
    names = dict.fromkeys([*await calls.names(bus, client), *served])
    unknown = {"modified_at": _now(), "size": 0, "digest": "", "details": {}}
    return {"models": [{"name": name, "model": name, **unknown} for name in names]}


def _reply(caller: Caller, body: _Request, chat: Chat) -> Response:
    call = caller.request(body.model, chat)
    dialect = _Reply(body.model, as_chat=isinstance(body, _ChatRequest))
    if not chat.messages:  # This is how a program asks Ollama to load or unload a model.
        return JSONResponse(dialect.whole("", Result()) | {"done_reason": "load"})
    return (Relay if body.stream is False else StreamingRelay)(caller, call, dialect)


def _messages(given: list[_Message]) -> list[Message]:
    """Ollama's tool calls need no ids: results follow in the order of the calls."""
    messages: list[Message] = []
    unanswered: deque[str] = deque()
    for each in given:
        calls = tuple(
            ToolCall(id=f"call_{len(messages)}_{index}", **dict(call.function))
            for index, call in enumerate(each.tool_calls or ())
        )
        if calls:
            unanswered = deque(call.id for call in calls)
        answers = unanswered.popleft() if each.role == "tool" and unanswered else None
        messages.append(
            Message(
                role=each.role, content=each.content or "", tool_calls=calls, tool_call_id=answers
            )
        )
    return messages


@dataclass
class _Reply(StreamingDialect):
    model: str
    as_chat: bool

    media_type = "application/x-ndjson"
    error = staticmethod(ollama_error)

    def whole(self, id: str, result: Result) -> Json:
        return self._said(result.text, result.reasoning, result.tool_calls) | _done(result)

    def piece(self, id: str, text: str, reasoning: str) -> list[Json]:
        return [self._said(text, reasoning)]

    def ending(self, id: str, result: Result) -> list[Json]:
        calls = [self._said("", "", result.tool_calls)] if result.tool_calls else []
        return [*calls, self._said("", "") | _done(result)]

    def frame(self, documents: list[Json], *, last: bool) -> str:
        return "".join(f"{json.dumps(document)}\n" for document in documents)

    def _said(self, text: str, reasoning: str, calls: tuple[ToolCall, ...] = ()) -> Json:
        head: Json = {"model": self.model, "created_at": _now(), "done": False}
        more: Json = {"thinking": reasoning} if reasoning else {}
        if calls:
            more["tool_calls"] = [
                {"id": call.id, "function": call.model_dump(exclude={"id"})} for call in calls
            ]
        if self.as_chat:
            return head | {"message": {"role": "assistant", "content": text, **more}}
        return head | {"response": text, **more}


@dataclass
class _Embeddings(Dialect):
    model: str
    single: bool = False

    error = staticmethod(ollama_error)

    def whole(self, id: str, result: Result) -> Json:
        if self.single:
            return {"embedding": result.vectors[0]}
        return {"model": self.model, "embeddings": result.vectors, **_counts(result)}


def _done(result: Result) -> Json:
    return {"done": True, "done_reason": "length" if result.cut else "stop", **_counts(result)}


def _counts(result: Result) -> Json:
    counts = {"total_duration": result.duration_ms * 10**6}
    if usage := result.usage:
        counts |= {"prompt_eval_count": usage.prompt_tokens, "eval_count": usage.completion_tokens}
    return counts


def _now() -> str:
    return datetime.now(UTC).isoformat()
