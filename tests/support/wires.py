"""Each provider's documented wire format, as a loopback server speaks it."""

import asyncio
import json
from dataclasses import dataclass, field

import pytest
from starlette.responses import JSONResponse, StreamingResponse

from .loopback import Loopback
from .servers import new_folder

STALL, BREAK = object(), object()


@dataclass
class Http:
    status: int
    body: dict
    headers: dict = field(default_factory=dict)


class Wire(Loopback):
    """Gives its `replies` in turn, and the last from then on. A list is a stream of documents.

    In a stream, text is sent as it is, and a float is a pause.
    """

    path = ""
    media_type = "text/event-stream"
    last_frame = ""
    capabilities = ()

    def __init__(self, folder):
        super().__init__(folder, self._handle)
        self.replies, self.requests = [], []

    def frame(self, document):
        return f"data: {json.dumps(document)}\n\n"

    async def _handle(self, request):
        if request.url.path.endswith("/api/show"):
            return JSONResponse({"capabilities": ["completion", "tools", *self.capabilities]})
        if request.method == "GET":
            return JSONResponse({"models": []})
        is_form = request.headers["content-type"].startswith("multipart/")
        self.requests.append(await (_form(request) if is_form else request.json()))
        self.headers, self.asked_path = request.headers, request.url.path
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Http):
            return JSONResponse(reply.body, reply.status, reply.headers)

        async def frames():
            for document in reply:
                if document is STALL:
                    await asyncio.Event().wait()
                if document is BREAK:
                    return
                if isinstance(document, float):
                    await asyncio.sleep(document)
                    continue
                yield document if isinstance(document, str) else self.frame(document)
            yield self.last_frame

        return StreamingResponse(frames(), media_type=self.media_type)


async def _form(request):
    async with request.form() as form:
        return {
            k: v if isinstance(v, str) else (v.filename, await v.read()) for k, v in form.items()
        }


class OpenAi(Wire):
    id, path, route, key_header = "openai/gpt-4o", "/v1", "/v1/chat/completions", "authorization"
    last_frame = "data: [DONE]\n\n"
    endings = {"stop": "stop", "length": "length", "blocked": "content_filter"}

    def start_of(self, *pieces):
        return [self._chunk({"role": "assistant", "content": piece}) for piece in pieces]

    def text(self, *pieces, ending="stop"):
        return [*self.start_of(*pieces), *self._end(self.endings[ending])]

    def tool_call(self, name, arguments):
        whole = json.dumps(arguments)
        first = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": ""}}
        parts = [first, *({"function": {"arguments": part}} for part in (whole[:5], whole[5:]))]
        chunks = [self._chunk({"tool_calls": [{"index": 0, **part}]}) for part in parts]
        return [*chunks, *self._end("tool_calls")]

    def error(self, status, message):
        return {"error": {"message": message, "type": "error", "param": None, "code": None}}

    def error_in_stream(self):
        return self.error(500, "The server had an error.")

    def output_cap(self, request):
        return request.get("max_tokens") or request["max_completion_tokens"]

    def _chunk(self, delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m-2026"}
        return head | {"choices": [choice]}

    def _end(self, reason, **more):
        usage = {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18, **more}
        return [self._chunk({}, reason), self._chunk({}) | {"choices": [], "usage": usage}]


class Compatible(OpenAi):
    """The same protocol, which Shunter speaks to such a server without litellm."""

    id = "openai/m"


class OpenRouter(OpenAi):
    id, path, route = "openrouter/acme/m", "/api/v1", "/api/v1/chat/completions"

    def frame(self, document):
        return f": OPENROUTER PROCESSING\n\n{super().frame(document)}"

    def error(self, status, message):
        return {"error": {"code": status, "message": message}}

    def error_in_stream(self):
        return self._chunk({"content": ""}, "error") | self.error(502, "Provider disconnected.")

    def _end(self, reason):
        return super()._end(reason, cost=0.0042)


class Anthropic(Wire):
    id, route, key_header = "anthropic/claude-sonnet-4-5", "/v1/messages", "x-api-key"
    endings = {"stop": "end_turn", "length": "max_tokens", "blocked": "refusal"}
    kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}

    def frame(self, document):
        return f"event: {document['type']}\n{super().frame(document)}"

    def start_of(self, *pieces):
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces]
        return self._block({"type": "text", "text": ""}, deltas)

    def text(self, *pieces, ending="stop"):
        return [*self.start_of(*pieces), *self._end(self.endings[ending])]

    def tool_call(self, name, arguments):
        whole = json.dumps(arguments)
        deltas = [
            {"type": "input_json_delta", "partial_json": p} for p in ("", whole[:5], whole[5:])
        ]
        use = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
        return [*self._block(use, deltas), *self._end("tool_use")]

    def thought_and_call(self, thought, signature, name, arguments=None):
        deltas = [{"type": "thinking_delta", "thinking": thought}]
        deltas.append({"type": "signature_delta", "signature": signature})
        thinking = self._block({"type": "thinking", "thinking": ""}, deltas)
        call = [each | {"index": 1} for each in self.tool_call(name, arguments or {})[1:]]
        return [*thinking, {"type": "content_block_stop", "index": 0}, *call]

    def error(self, status, message):
        kind = self.kinds.get(status, "overloaded_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def error_in_stream(self):
        return self.error(529, "Overloaded")

    def output_cap(self, request):
        return request["max_tokens"]

    def _block(self, block, deltas):
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        message |= {"model": "m-2026", "usage": {"input_tokens": 11, "output_tokens": 1}}
        return [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "ping"},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        ]

    def _end(self, reason):
        delta = {"stop_reason": reason, "stop_sequence": None}
        return [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}},
            {"type": "message_stop"},
        ]


class Gemini(Wire):
    id, path, key_header = "gemini/gemini-3-pro-preview", "/v1beta", "x-goog-api-key"
    route = "/v1beta/models/gemini-3-pro-preview:streamGenerateContent"
    endings = {"stop": "STOP", "length": "MAX_TOKENS", "blocked": "SAFETY"}
    kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
    usage = {"promptTokenCount": 11, "candidatesTokenCount": 7, "totalTokenCount": 18}

    def start_of(self, *pieces):
        return [self.candidate({"text": piece}) for piece in pieces]

    def text(self, *pieces, ending="stop"):
        return [
            *self.start_of(*pieces[:-1]),
            self.candidate({"text": pieces[-1]}, self.endings[ending]),
        ]

    def tool_call(self, name, arguments, **more):
        return [self.candidate({"functionCall": {"name": name, "args": arguments}, **more}, "STOP")]

    def error(self, status, message):
        kind = self.kinds.get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": kind}}

    def error_in_stream(self):
        return self.error(503, "The model is overloaded.")

    def output_cap(self, request):
        config = request["generationConfig"]
        return config.get("maxOutputTokens") or config["max_output_tokens"]

    def candidate(self, part, ending=None):
        candidate = {"content": {"role": "model", "parts": [part] if part else []}, "index": 0}
        end = {"finishReason": ending} if ending else {}
        usage = self.usage if ending else {"promptTokenCount": 11, "totalTokenCount": 11}
        return {"candidates": [candidate | end], "usageMetadata": usage, "modelVersion": "m-2026"}


class OllamaWire(Wire):
    id, route, key_header = "ollama_chat/m", "/api/chat", "authorization"
    media_type = "application/x-ndjson"
    endings = {"stop": "stop", "length": "length"}

    def frame(self, document):
        return json.dumps(document) + "\n"

    def start_of(self, *pieces):
        return [self._line(content=piece) for piece in pieces]

    def text(self, *pieces, ending="stop"):
        done = {"done": True, "done_reason": ending, "prompt_eval_count": 11, "eval_count": 7}
        return [*self.start_of(*pieces), self._line() | done]

    def tool_call(self, name, arguments):
        call = {"function": {"name": name, "arguments": arguments}}
        return [self._line(tool_calls=[call]), *self.text()]

    def error(self, status, message):
        return {"error": message}

    def error_in_stream(self):
        return self.error(500, "an error was encountered while running the model")

    def output_cap(self, request):
        return request["options"]["num_predict"]

    def _line(self, **message):
        message = {"role": "assistant", "content": "", **message}
        return {
            "model": "m-2026",
            "created_at": "2026-01-01T00:00:00Z",
            "message": message,
            "done": False,
        }


KEY = "sk-test-0123456789abcdef"
PRICES = {"usd_per_million_input": 1000, "usd_per_million_output": 2000}


@pytest.fixture
async def serve(stack, tmp_path, monkeypatch, request):
    """Starts a server of this kind, and a system in which it has the free model `m`."""
    monkeypatch.setenv("TEST_KEY", KEY)
    started = []

    async def serve(kind, *replies, config=None, **options):
        started.append(wire := await kind(new_folder(tmp_path / "wire")).start())
        wire.replies = list(replies)
        model = {"id": wire.id, "api_base": wire.url + wire.path, "api_key_env": "TEST_KEY"}
        model |= dict.fromkeys(PRICES, 0) | options
        await stack.serve_models(models={"m": model}, **config or {})
        return wire

    yield serve
    for wire in started:
        await wire.stop()
