"""Ollama's own routes."""

import json
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from shunter.config.models import LOAD_OPTIONS, seconds_of
from shunter_schemas import (
    Chat,
    Completion,
    Embedding,
    Image,
    Json,
    Message,
    ReplySchema,
    Response,
    Thought,
)

from . import reading
from .api import Api, Dialect, Writer, chunk
from .openai_chat import ANY_OBJECT, Samplers, Tool
from .openai_other import chat_of
from .reading import Int32, Positive, Request, Role, Shape, Texts

BLOBS = "api/blobs"
"""Its body is the request's `method` and the file's `digest`. The file itself is an upload."""
# By how the file begins, in base64.
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}


class Ollama(Dialect):
    """It has no pings. Its clients wait for the status, and some drop an error in a stream."""

    protocol = "ollama"
    media_type = "application/x-ndjson"
    limit_fields = ("num_predict",)

    def __init__(self, *, can_stream: bool = False) -> None:
        self._can_stream = can_stream

    def streams(self, body: Json) -> bool:
        return self._can_stream and body.get("stream") is not False

    def frame(self, document: Json) -> bytes:
        return f"{json.dumps(document)}\n".encode()

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": message}

    def options_of(self, body: Json) -> Json:
        return options if isinstance(options := body.get("options"), dict) else {}

    def thinking(self, body: Json, think: bool | str, *, own_server: bool) -> Json:
        return {"think": think_value(think)} if body.get("think") is None else {}


def think_value(think: bool | str) -> bool | str:
    """The nearest of the values that Ollama takes."""
    if isinstance(think, bool) or think in ("low", "medium", "high", "max"):
        return think
    return {"minimal": "low", "xhigh": "high"}.get(think, True)


def is_no_time(keep_alive: object) -> bool:
    return seconds_of(keep_alive) == 0


def load_options_of(body: Json) -> dict[str, int | bool]:
    """The options that decide how a model is loaded. One of a wrong type is Ollama's to refuse."""
    given = Ollama().options_of(body)
    flags = {"shift": body.get("shift"), "use_mmap": given.get("use_mmap")}
    numbers = {name: given.get(name) for name in LOAD_OPTIONS - set(flags)}
    return {name: flag for name, flag in flags.items() if isinstance(flag, bool)} | {
        name: int(number)
        for name, number in numbers.items()
        if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) < 2**31
    }


def action_of(api: Api, body: Json) -> str:
    """A request with nothing to answer is how a program has a model loaded or unloaded."""
    if api.dialect.protocol != "ollama" or not api.generates:
        return api.action
    if body.get("messages" if api.action == "chat" else "prompt"):
        return api.action
    return "unload" if is_no_time(body.get("keep_alive")) else "load"


class _Called(Shape):
    silent = ("index",)

    name: str
    arguments: Json = {}


class _ToolCall(Shape):
    id: str = ""
    function: _Called


class _Message(Shape):
    silent = ("tool_name",)

    role: Role
    content: str = ""
    thinking: str = ""
    images: list[str] = []
    tool_calls: list[_ToolCall] = []
    tool_call_id: str | None = None


class _Options(Samplers):
    num_predict: Int32 = 0


class _Generation(Request):
    essential = ("logprobs", "template", "context")

    format: Literal["", "json"] | Json = ""
    options: _Options = _Options()
    think: bool | str | None = None

    def _chat(self, messages: list[Message]) -> Chat:
        limit = max(self.options.num_predict, 0) or None  # -1 and -2 mean no limit.
        schema = ANY_OBJECT if self.format == "json" else self.format
        return Chat(
            messages=tuple(messages),
            reply_schema=ReplySchema(name="reply", json_schema=schema) if schema else None,
            sampling=reading.sampling(self.options, max_tokens=limit, think=self.think),
        )


class _ChatRequest(_Generation):
    messages: list[_Message] = []
    tools: list[Tool] = []

    def chat(self) -> Chat:
        functions = (each.function for each in self.tools)
        tools = tuple(reading.tool(f.name, f.description, f.parameters) for f in functions)
        return self._chat(list(self._messages())).model_copy(update={"tools": tools})

    def _messages(self) -> Iterator[Message]:
        """A call needs no id here: results follow in the order of the calls."""
        unanswered: deque[str] = deque()
        for number, each in enumerate(self.messages):
            calls = tuple(
                self.call(c.id or f"call_{number}_{index}", c.function.name, c.function.arguments)
                for index, c in enumerate(each.tool_calls)
            )
            if calls:
                unanswered = deque(call.id for call in calls)
            answers = unanswered.popleft() if each.role == "tool" and unanswered else None
            yield self.message(
                each.role,
                [*map(_image, each.images), each.content],
                tool_calls=calls,
                tool_call_id=each.tool_call_id or answers,
                reasoning=(Thought(text=each.thinking),) if each.thinking else (),
            )


class _GenerateRequest(_Generation):
    prompt: str = ""
    system: str = ""
    images: list[str] = []
    raw: bool = False
    suffix: str = ""

    def chat(self) -> Chat:
        asked = self.message("user", [*map(_image, self.images), self.prompt])
        if not (self.raw or self.suffix):
            system = [Message(role="system", content=self.system)] if self.system else []
            return self._chat([*system, asked])
        for name in ("images", "system", "format"):
            if getattr(self, name):
                self.refuse(name, "it can't be translated together with raw or suffix")
        completion = Completion(suffix=self.suffix or None)
        return self._chat([asked]).model_copy(update={"completion": completion})


def _image(data: str) -> Image:
    return Image(url=f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}")


class _EmbedRequest(Request):
    truncate: bool | None = None
    input: Texts = []
    prompt: Texts = []
    dimensions: Positive | None = None

    def chat(self) -> Chat:
        texts = filter(None, self.prompt) if self.prompt else self.input
        return chat_of(*texts, embedding=Embedding(dimensions=self.dimensions))


class _ChatWriter(Writer):
    """The timings are Shunter's own, from the request to the first piece and on to the last."""

    def __init__(self, body: Json, id: str) -> None:
        super().__init__(body, id)
        self._began, self._first = time.monotonic_ns(), 0

    def piece(self, text: str, reasoning: str) -> list[Json]:
        self._first = self._first or time.monotonic_ns()
        return [self._said(text, reasoning)]

    def ending(self, response: Response) -> list[Json]:
        calls = [self._said("", "", response)] if response.tool_calls else []
        return [*calls, self._said("", "") | self._done(response)]

    def whole(self, response: Response) -> Json:
        return self._said(response.text, response.reasoning, response) | self._done(response)

    def vectors(self, vectors: list[list[float]], response: Response) -> Json:
        if "prompt" in self.body:  # The older route.
            return {"embedding": vectors[0] if vectors else []}
        counts = {"prompt_eval_count": response.usage.prompt_tokens} if response.usage else {}
        took = {"total_duration": time.monotonic_ns() - self._began}
        return {"model": self.model, "embeddings": vectors} | took | counts

    def _said(self, text: str, reasoning: str, calls_of: Response | None = None) -> Json:
        more: Json = {"thinking": reasoning} if reasoning else {}
        if calls := calls_of and self.parsed_calls(calls_of):
            more["tool_calls"] = [
                {"id": call.id, "function": {"index": n, "name": call.name, "arguments": arguments}}
                for n, (call, arguments) in enumerate(calls)
            ]
        return _line(self.body) | self._wrapped(text, more)

    def _wrapped(self, text: str, more: Json) -> Json:
        return {"message": {"role": "assistant", "content": text, **more}}

    def _done(self, response: Response) -> Json:
        reason, now = response.finish_reason, time.monotonic_ns()
        done = {"done": True, "done_reason": reason if reason in _OWN_REASONS else "stop"}
        if usage := response.usage:
            first = self._first or now - 1
            done |= {
                "prompt_eval_count": usage.prompt_tokens,
                "eval_count": usage.completion_tokens,
            }
            done |= {"prompt_eval_duration": first - self._began, "eval_duration": now - first}
        return done | {"total_duration": now - self._began}


_OWN_REASONS = ("length", "load", "unload")


class _GenerateWriter(_ChatWriter):
    def _wrapped(self, text: str, more: Json) -> Json:
        return {"response": text, **more}


def _line(body: Json) -> Json:
    return {"model": body.get("model"), "created_at": datetime.now(UTC).isoformat(), "done": False}


def chunk_of(line: Json) -> Json:
    message = line.get("message") or {"content": line.get("response"), **line}
    said = chunk(
        line.get("done_reason") or "stop" if line.get("done") else None,
        content=message.get("content"),
        reasoning_content=message.get("thinking"),
        tool_calls=message.get("tool_calls"),
    )
    # Ollama leaves a count of 0 out.
    asked, wrote = line.get("prompt_eval_count", 0), line.get("eval_count", 0)
    usage = (
        {"usage": {"prompt_tokens": asked, "completion_tokens": wrote}} if asked or wrote else {}
    )
    if nanoseconds := line.get("prompt_eval_duration"):
        said["timings"] = {"prompt_ms": nanoseconds / 10**6}
    return said | {"model": line.get("model")} | usage


_STREAMING = Ollama(can_stream=True)
APIS = (
    Api("api/chat", _STREAMING, "chat", _ChatRequest, _ChatWriter, chunk_of),
    Api("api/generate", _STREAMING, "complete", _GenerateRequest, _GenerateWriter, chunk_of),
    Api("api/embed", Ollama(), "embed", _EmbedRequest, _ChatWriter, chunk_of),
    Api("api/embeddings", Ollama(), "embed", _EmbedRequest, _ChatWriter),
    Api("api/pull", _STREAMING, "pull", Request),
    Api("api/create", _STREAMING, "create", Request),
    Api(BLOBS, Ollama(), "create", Request),
    Api("api/copy", Ollama(), "copy", Request),
    Api("api/delete", Ollama(), "delete", Request),
)
