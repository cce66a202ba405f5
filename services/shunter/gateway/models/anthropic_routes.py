"""Anthropic's protocol, as far as Claude Code and the official client need it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from shunter.prompting.tokens import likely_tokens
from shunter_schemas import Chat, Json, Message, Sampling, ToolCall
from shunter_schemas.chat import Temperature

from ..problems import anthropic_error
from . import calls
from .calls import Calling, Function, Positive, Tool
from .relay import Relay, Result, StreamingDialect, StreamingRelay

router = APIRouter(tags=["Anthropic's protocol"])


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Text(BaseModel):
    type: Literal["text"]
    text: str


class _Part(BaseModel):
    """A tool may return an image. Refusing that would end the whole session."""

    text: str = "[This part is not text, and is left out.]"


class _ToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


class _ToolResult(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[list[_Part], BeforeValidator(_as_blocks)] = []


class _Thinking(BaseModel):
    type: Literal["thinking", "redacted_thinking"]


_Block = Annotated[_Text | _ToolUse | _ToolResult | _Thinking, Field(discriminator="type")]


class _Message(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], BeforeValidator(_as_blocks)]

    @property
    def messages(self) -> Iterator[Message]:
        for block in self.content:
            if isinstance(block, _ToolResult):
                result = "\n".join(part.text for part in block.content)
                yield Message(role="tool", content=result, tool_call_id=block.tool_use_id)
        text = "\n".join(block.text for block in self.content if isinstance(block, _Text))
        uses = (block for block in self.content if isinstance(block, _ToolUse))
        calls = tuple(ToolCall(id=use.id, name=use.name, arguments=use.input) for use in uses)
        if text or calls:  # Many chat templates take a system message only at the start.
            role: Any = "user" if self.role == "system" else self.role
            yield Message(role=role, content=text, tool_calls=calls)


class _Tool(BaseModel):
    name: Annotated[str, Field(min_length=1)]
    description: str | None = None
    input_schema: Json


class _Choice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None


class _Prompt(BaseModel):
    model: str
    system: Annotated[list[_Text], BeforeValidator(_as_blocks)] = []
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: _Choice = _Choice()

    def chat(self, sampling: Sampling | None = None) -> Chat:
        system = "\n\n".join(block.text for block in self.system)
        turns = [message for each in self.messages for message in each.messages]
        choice = self.tool_choice
        functions = (
            Function(name=tool.name, description=tool.description, parameters=tool.input_schema)
            for tool in self.tools
            if choice.name in (None, tool.name)
        )
        return Chat(
            messages=(*([Message(role="system", content=system)] if system else []), *turns),
            tools=tuple(Tool(function=function).spec for function in functions),
            tool_choice=choice.type if choice.type in ("auto", "none") else "required",
            sampling=sampling,
        )


class _Request(_Prompt):
    max_tokens: Positive
    stream: bool = False
    temperature: Temperature | None = None
    top_p: float | None = None
    top_k: int | None = None
    stop: list[str] | None = Field(None, alias="stop_sequences")


@router.post("/messages")
async def create_message(caller: Calling, request: Request) -> Response:
    """`model` is a configured model, a tier or `auto`. Over the budget, the status is 402."""
    body = await calls.parse(request, _Request)
    chat = body.chat(Sampling(**body.model_dump(include=set(Sampling.model_fields))))
    relay = StreamingRelay if body.stream else Relay
    return relay(caller, caller.request(body.model, chat), _Reply(body.model))


@router.post("/messages/count_tokens")
async def count_tokens(caller: Calling, request: Request) -> Json:
    """An estimate, from the prompt's size."""
    return {"input_tokens": likely_tokens((await calls.parse(request, _Prompt)).chat())}


@dataclass
class _Reply(StreamingDialect):
    """Reasoning is left out, as a thinking block needs Anthropic's signature."""

    model: str
    begun: bool = False
    has_text: bool = False

    media_type = "text/event-stream"
    error = staticmethod(anthropic_error)

    def whole(self, id: str, result: Result) -> Json:
        text = [{"type": "text", "text": result.text}] if result.text else []
        return self._message(id, [*text, *_uses(id, result)]) | _stop(result) | _usage(result)

    def piece(self, id: str, text: str, reasoning: str) -> list[Json]:
        events = self._beginning(id)
        if text and not self.has_text:
            self.has_text = True
            events.append(_block("start", 0, content_block={"type": "text", "text": ""}))
        if text:
            events.append(_block("delta", 0, delta={"type": "text_delta", "text": text}))
        return events

    def ending(self, id: str, result: Result) -> list[Json]:
        events = [*self._beginning(id), *([_block("stop", 0)] if self.has_text else [])]
        for index, use in enumerate(_uses(id, result), start=self.has_text):
            arguments = {"type": "input_json_delta", "partial_json": json.dumps(use["input"])}
            events.append(_block("start", index, content_block=use | {"input": {}}))
            events += [_block("delta", index, delta=arguments), _block("stop", index)]
        events.append({"type": "message_delta", "delta": _stop(result)} | _usage(result))
        return [*events, {"type": "message_stop"}]

    def frame(self, documents: list[Json], *, last: bool) -> str:
        return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in documents)

    def _beginning(self, id: str) -> list[Json]:
        begun, self.begun = self.begun, True
        message = self._message(id, []) | _usage(Result())
        return [] if begun else [{"type": "message_start", "message": message}]

    def _message(self, id: str, content: list[Json]) -> Json:
        head = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": self.model}
        return head | {"content": content, "stop_reason": None, "stop_sequence": None}


def _block(verb: str, index: int, **fields: Json) -> Json:
    return {"type": f"content_block_{verb}", "index": index, **fields}


def _uses(id: str, result: Result) -> list[Json]:
    """An id must be unique in the whole conversation, and many servers count from 0 each time.

    The server's own id stays at the end, as Gemini's carries a signature that must go back.
    """
    return [
        {"type": "tool_use", "id": f"toolu_{id[:12]}_{c.id}", "name": c.name, "input": c.arguments}
        for c in result.tool_calls
    ]


def _stop(result: Result) -> Json:
    reason = "tool_use" if result.tool_calls else "max_tokens" if result.cut else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(result: Result) -> Json:
    usage = result.usage
    counts = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
    return {"usage": dict(zip(("input_tokens", "output_tokens"), counts, strict=True))}
