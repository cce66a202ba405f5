"""Anthropic's messages."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from shunter_schemas import Chat, Image, Json, Message, ReplySchema, Response, Thought, Usage
from shunter_schemas.chat import Temperature

from . import reading
from .api import CONTEXT_EXCEEDED, Api, Dialect, Pings, Writer, call_delta, chunk
from .openai_chat import block_of, hosted_tool, thought_of
from .reading import AS_PARTS, Positive, Request, Shape

_ERROR_TYPES = {401: "authentication_error", 402: "billing_error", 403: "permission_error"}
_ERROR_TYPES |= {404: "not_found_error", 413: "request_too_large", 429: "rate_limit_error"}
_FINISH_REASONS = {"max_tokens": "length", "tool_use": "tool_calls", "refusal": "content_filter"}
_CALLERS_OWN_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_UNREAD = "[A document was attached here, but you can't read this kind of file.]"
LEAST_THINKING_BUDGET = 1024


class Anthropic(Dialect):
    protocol = "anthropic"
    limit_fields = ("max_tokens",)

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        if code == CONTEXT_EXCEEDED:  # Its clients go by these words, as the API has no codes.
            message = f"prompt is too long: {message}"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def pings(self, body: Json, id: str) -> Pings:
        return Pings(self.frame({"type": "ping"}))

    def thinking(self, body: Json, think: bool | str, *, own_server: bool) -> Json:
        if "thinking" in body:
            return {}
        level = {"output_config": {"effort": think}} if isinstance(think, str) else {}
        return {"thinking": {"type": "adaptive" if think else "disabled"}, **level}

    def unpriced(self, body: Json) -> str | None:
        usual: Json = {"speed": "standard", "inference_geo": "global"}
        usual |= dict.fromkeys(("container", "fallbacks", "thread", "mcp_servers"))
        extra = (name for name, value in usual.items() if body.get(name) not in (None, [], value))
        return next(extra, None) or hosted_tool(body, _CALLERS_OWN_TOOLS)


def budget_within(max_tokens: int) -> int | None:
    """A budget for thinking that leaves room for the answer. None if Claude would take none."""
    budget = max(max_tokens // 2, LEAST_THINKING_BUDGET)
    return budget if budget < max_tokens else None


def with_thinking_budget(body: Json) -> Json:
    """A request's budget must be below its `max_tokens`."""
    match body:
        case {"thinking": {"type": "enabled"} as thinking, "max_tokens": int(limit)}:
            asked = thinking.get("budget_tokens", limit)
            if isinstance(asked, int) and asked >= limit:
                budget = budget_within(limit)
                within = thinking | {"budget_tokens": budget} if budget else {"type": "disabled"}
                return body | {"thinking": within}
    return body


class _Source(Shape):
    type: str = ""
    media_type: str = ""
    data: str = ""
    url: str = ""


class _Block(Shape):
    silent = ("citations", "caller")

    type: str
    text: str = ""
    source: _Source | str = _Source()
    thinking: str = ""
    signature: str = ""
    data: str = ""
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: Annotated[list["_Block"], AS_PARTS] | Json = []
    is_error: bool = False
    cache_control: Json | None = None


class _Message(Shape):
    silent = ("id", "type", "model", "stop_reason", "stop_sequence", "usage")

    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], AS_PARTS]


class _Tool(Shape):
    silent = ("type",)

    name: Annotated[str, Field(min_length=1)]
    description: str = ""
    input_schema: Json | None = None


class _Choice(Shape):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False


class _Thinking(Shape):
    type: str = ""
    budget_tokens: Positive | None = None


class _Format(Shape):
    type: Literal["json_schema"]
    json_schema: Json = Field(alias="schema")


class _Output(Shape):
    effort: str | None = None
    format: _Format | None = None


class _MessagesRequest(Request):
    essential = ("mcp_servers", "container")

    system: Annotated[list[_Block], AS_PARTS] = []
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: _Choice = _Choice()
    max_tokens: Positive | None = None
    temperature: Temperature | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: list[str] | None = Field(None, alias="stop_sequences")
    thinking: _Thinking = _Thinking()
    output_config: _Output = _Output()
    output_format: _Format | None = None

    def chat(self) -> Chat:
        choice, format = self.tool_choice, self.output_config.format or self.output_format
        turns = [_Message(role="system", content=self.system), *self.messages]
        if any(tool.input_schema is None for tool in self.tools):
            self.refuse("tools", "one has no input_schema, so only Anthropic knows it")
        tools = (reading.tool(t.name, t.description, t.input_schema) for t in self.tools)
        return Chat(
            messages=reading.one_system_message(m for turn in turns for m in self._messages(turn)),
            tools=self.chosen(tools, choice.name),
            tool_choice=choice.type if choice.type in ("auto", "none") else "required",
            reply_schema=format and ReplySchema(name="reply", json_schema=format.json_schema),
            sampling=reading.sampling(
                self,
                think=self._think,
                thinking_budget=self.thinking.budget_tokens,
                options={"parallel_tool_calls": False} if choice.disable_parallel_tool_use else {},
            ),
        )

    @property
    def _think(self) -> bool | str | None:
        if self.thinking.type == "disabled":
            return False
        return self.output_config.effort or bool(self.thinking.type) or None

    def _messages(self, turn: _Message) -> Iterator[Message]:
        said, calls, thoughts = [], [], []
        for block in turn.content:
            match block.type:
                case "tool_result" if isinstance(block.content, list):
                    parts = [self._part(each) for each in block.content]
                    if block.is_error:
                        parts.insert(0, "Error:")
                    more = {"tool_call_id": block.tool_use_id, "cache_control": block.cache_control}
                    yield self.message("tool", parts, **more)
                case "tool_use":
                    calls.append(self.call(block.id, block.name, block.input))
                case "thinking" | "redacted_thinking":
                    thoughts.append(thought_of(dict(block)))
                case _:
                    said.append(block)
        if said or calls:
            yield self.message(
                turn.role,
                map(self._part, said),
                tool_calls=tuple(calls),
                reasoning=tuple(thoughts),
                cache_control=next(filter(None, (b.cache_control for b in turn.content)), None),
            )

    def _part(self, block: _Block) -> str | Image:
        match block.type, block.source:
            case "text", _:
                return block.text
            case "image", _Source(type="base64") as source:
                return Image(url=f"data:{source.media_type};base64,{source.data}")
            case "image", _Source(type="url") as source:
                return Image(url=source.url)
            case "document", _Source(type="text") as source:
                return source.data
            case "document", _:  # It stays in the history, so a refusal would end the session.
                self.ignore("messages.content.document")
                return _UNREAD
        return self.unknown_part("messages.content", block.type, block)


class _MessageWriter(Writer):
    """Programs take the first block for the answer, so reasoning comes only if it is asked for.

    It also comes if it is all that the model has written, as a reply is never empty.
    """

    def __init__(self, body: Json, id: str) -> None:
        super().__init__(body, id)
        self._thinks = (body.get("thinking") or {}).get("type") not in (None, "disabled")
        self._begun = False
        self._index = -1
        self._open: str | None = None

    def piece(self, text: str, reasoning: str) -> list[Json]:
        events = self._beginning()
        if reasoning and self._thinks:
            events += self._enter({"type": "thinking", "thinking": "", "signature": ""})
            events.append(self._delta(type="thinking_delta", thinking=reasoning))
        if text:
            events += self._enter({"type": "text", "text": ""})
            events.append(self._delta(type="text_delta", text=text))
        return events

    def signed(self, thought: Thought) -> list[Json]:
        if not self._thinks:
            return []
        if thought.redacted:
            return [*self._beginning(), *self._enter(block_of(thought)), *self._leave()]
        events = [*self._beginning(), *self._enter(block_of(Thought()))]
        signature = self._delta(type="signature_delta", signature=thought.signature)
        return [*events, signature, *self._leave()]

    def begin_call(self, id: str, name: str) -> list[Json]:
        use = {"type": "tool_use", "id": self.next_call_id(id), "name": name, "input": {}}
        return [*self._beginning(), *self._leave(), *self._enter(use)]

    def arguments(self, text: str) -> list[Json]:
        return [self._delta(type="input_json_delta", partial_json=text)]

    def ending(self, response: Response) -> list[Json]:
        events = self._beginning()
        if not self._thinks and _only_thought(response):
            self._thinks = True
            events += self.piece("", response.reasoning)
        events += self._leave()
        begun = {call.id for call in self.calls(response)[: self.calls_begun]}
        for use in (use for use in self._uses(response) if use["id"] not in begun):
            events += self._enter(use | {"input": {}})
            events.append(
                self._delta(type="input_json_delta", partial_json=json.dumps(use["input"]))
            )
            events += self._leave()
        events.append({"type": "message_delta", "delta": _stop(response)} | _usage(response.usage))
        return [*events, {"type": "message_stop"}]

    def whole(self, response: Response) -> Json:
        thoughts = map(
            block_of, response.thoughts if self._thinks or _only_thought(response) else ()
        )
        text = [{"type": "text", "text": response.text}] if response.text else []
        content = [*thoughts, *text, *self._uses(response)]
        return self._message(content) | _stop(response) | _usage(response.usage)

    def _uses(self, response: Response) -> list[Json]:
        return [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}
            for call, arguments in self.parsed_calls(response)
        ]

    def _beginning(self) -> list[Json]:
        begun, self._begun = self._begun, True
        return (
            []
            if begun
            else [{"type": "message_start", "message": self._message([]) | _usage(None)}]
        )

    def _enter(self, block: Json) -> list[Json]:
        if self._open == block["type"]:
            return []
        events = self._leave()
        self._open, self._index = block["type"], self._index + 1
        return [
            *events,
            {"type": "content_block_start", "index": self._index, "content_block": block},
        ]

    def _leave(self) -> list[Json]:
        was_open, self._open = self._open, None
        return [{"type": "content_block_stop", "index": self._index}] if was_open else []

    def _delta(self, **delta: Any) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _message(self, content: list[Json]) -> Json:
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "stop_reason": None, "stop_sequence": None}


def _only_thought(response: Response) -> bool:
    return not (response.text or response.tool_calls)


def _stop(response: Response) -> Json:
    usual = "tool_use" if response.tool_calls else "end_turn"
    reason = {"length": "max_tokens", "content_filter": "refusal"}.get(response.finish_reason or "")
    return {"stop_reason": reason or usual, "stop_sequence": None}


def _usage(usage: Usage | None) -> Json:
    """Here the input tokens leave out those that the cache has read or written."""
    usage = usage or Usage(prompt_tokens=0, completion_tokens=0, total_tokens=0)
    read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    counts = {"input_tokens": usage.prompt_tokens - read - written}
    counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"usage": counts | {"output_tokens": usage.completion_tokens}}


def chunk_of(document: Json) -> Json:
    match document:
        case {"type": "message_start", "message": message}:
            return {"model": message.get("model"), "usage": _reported(message.get("usage"))}
        case {"type": "content_block_start", "content_block": {"type": "tool_use"} as use}:
            return chunk(tool_calls=[call_delta(document["index"], use["id"], use["name"], "")])
        case {"type": "content_block_start", "content_block": {"type": kind}} if kind != "text":
            return chunk(thinks=True)
        case {"type": "content_block_delta", "delta": {"partial_json": part}}:
            return chunk(tool_calls=[call_delta(document["index"], None, None, part)])
        case {"type": "content_block_delta", "delta": delta}:
            return chunk(content=delta.get("text"), reasoning_content=delta.get("thinking"))
        case {"type": "message_delta", "delta": {"stop_reason": reason}}:
            ending = chunk(_FINISH_REASONS.get(reason, reason and "stop"))
            return ending | {"usage": _reported(document.get("usage"))}
        case {"type": "message", "content": blocks}:
            uses = (block for block in blocks if block["type"] == "tool_use")
            said = chunk(
                _FINISH_REASONS.get(document["stop_reason"], "stop"),
                content=blocks,
                tool_calls=[
                    call_delta(n, u["id"], u["name"], u["input"]) for n, u in enumerate(uses)
                ],
            )
            return said | {
                "model": document.get("model"),
                "usage": _reported(document.get("usage")),
            }
    return {}


def _reported(usage: Json | None) -> Json:
    """A stream gives the input at its start, and may give only the output at its end."""
    usage = _with_iterations(usage or {})
    counts = {"completion_tokens": usage.get("output_tokens")}
    if (new := usage.get("input_tokens")) is not None:
        read, written = (
            usage.get(f"cache_{use}_input_tokens") or 0 for use in ("read", "creation")
        )
        details = {"cached_tokens": read, "cache_write_tokens": written}
        details["cache_creation_token_details"] = usage.get("cache_creation")
        counts |= {"prompt_tokens": new + read + written, "prompt_tokens_details": details}
    return counts


def _with_iterations(usage: Json) -> Json:
    """The top-level counts leave out the iterations that are not the message's own."""
    iterations = usage.get("iterations") or []
    if all(each["type"] == "message" for each in iterations):
        return usage
    if not any(each["type"] == "message" for each in iterations):
        iterations = [usage, *iterations]
    names = ("input", "output", "cache_read_input", "cache_creation_input")
    total: Json = {f"{n}_tokens": sum(i.get(f"{n}_tokens") or 0 for i in iterations) for n in names}
    hour = "ephemeral_1h_input_tokens"
    for_an_hour = sum((each.get("cache_creation") or {}).get(hour) or 0 for each in iterations)
    return total | {"cache_creation": {hour: for_an_hour}}


API = Api("messages", Anthropic(), "chat", _MessagesRequest, _MessageWriter, chunk_of)
