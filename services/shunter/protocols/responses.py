"""OpenAI's Responses: the request. The reply is in responses_reply.py."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter

from shunter_schemas import Chat, Image, Json, Message, ReplySchema, Thought, ToolCall, ToolSpec
from shunter_schemas.chat import Temperature

from . import reading
from .api import CONTEXT_EXCEEDED, Api, Dialect, Pings
from .openai_chat import ANY_OBJECT, openai_error, unpriced_field
from .reading import AS_PARTS, Positive, Request, Shape, ToolChoice
from .responses_reply import SIGNED, ResponseWriter, chunk_of, flat_name, outline

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_RESPONSE_ID = re.compile(rb'"id": ?"(resp[\w-]{1,200})"')
_THOUGHTS = TypeAdapter(tuple[Thought, ...])


class Responses(Dialect):
    protocol = "responses"
    limit_fields = ("max_output_tokens",)

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return openai_error(status, message, code)

    def error_frame(self, status: int, message: str, code: str | None) -> bytes:
        """The SDKs raise for `error`, and Codex reads the response's."""
        error = self.error(status, message, code)
        failed = outline({}, "failed", "failed") | error
        return self.frame({"type": "response.failed", "response": failed, **error})

    def pings(self, body: Json, id: str) -> Pings:
        return _Pings(self, outline(body, id, "in_progress"))

    def is_told_in_stream(self, code: str | None) -> bool:
        """Only so does Codex know that its context is full, and shorten it."""
        return code == CONTEXT_EXCEEDED

    def thinking(self, body: Json, think: bool | str, *, own_server: bool) -> Json:
        level = think if isinstance(think, str) else "medium" if think else "none"
        return {} if body.get("reasoning") else {"reasoning": {"effort": level}}

    def unpriced(self, body: Json) -> str | None:
        return "prompt" if body.get("prompt") else unpriced_field(body)


class _Pings(Pings):
    """Codex takes no comment for life. The SDKs want `response.created` first, and only one id."""

    def __init__(self, dialect: Responses, response: Json) -> None:
        super().__init__(dialect.frame({"type": "keepalive", "sequence_number": 0}))
        self._created = dialect.frame(
            {"type": "response.created", "sequence_number": 0, "response": response}
        )
        self._own_id: bytes = response["id"].encode()
        self._opened = False
        self._servers_id: bytes | None = None

    def opening(self) -> bytes:
        self._opened = True
        return self._created

    def fitted(self, data: bytes) -> bytes:
        if self._opened and self._servers_id is None and (found := _RESPONSE_ID.search(data)):
            self._servers_id = found[1]
            data = data.replace(b"response.created", b"response.in_progress", 2)
        if self._servers_id:
            return data.replace(b'"%s"' % self._servers_id, b'"%s"' % self._own_id)
        return data


def as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class _Part(Shape):
    silent = ("annotations", "logprobs", "parsed")

    type: str
    text: str = ""
    refusal: str = ""
    image_url: str = ""
    detail: str | None = None


class _Item(Shape):
    silent = ("id", "status", "parsed_arguments")

    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Annotated[list[_Part], AS_PARTS] = []
    call_id: str = ""
    name: str = ""
    namespace: str | None = None
    arguments: str | Json = ""
    input: str = ""
    output: Annotated[list[_Part], AS_PARTS] = []
    summary: list[_Part] = []
    encrypted_content: str = ""

    @property
    def thoughts(self) -> tuple[Thought, ...]:
        if self.encrypted_content.startswith(SIGNED):
            return _THOUGHTS.validate_json(self.encrypted_content.removeprefix(SIGNED))
        text = "\n\n".join(part.text for part in self.content or self.summary)
        return (Thought(text=text),) if text else ()


class _Tool(Shape):
    type: str
    name: str = ""
    description: str = ""
    parameters: Json | None = None
    tools: list["_Tool"] = []


class _Choice(Shape):
    type: Literal["function", "custom"]
    name: str


class _Format(Shape):
    silent = ("strict",)

    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str = "reply"
    json_schema: Json = Field(ANY_OBJECT, alias="schema")


class _Text(Shape):
    format: _Format = _Format()


class _Reasoning(Shape):
    silent = ("summary",)

    effort: str | None = None


class _ResponseRequest(Request):
    essential = ("background", "conversation", "prompt", "top_logprobs")
    silent = ("store", "metadata", "stream_options")

    instructions: str = ""
    input: Annotated[list[_Item], BeforeValidator(as_items), Field(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: ToolChoice | _Choice = "auto"
    parallel_tool_calls: bool | None = None
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    max_tokens: Positive | None = Field(None, alias="max_output_tokens")
    temperature: Temperature | None = None
    top_p: float | None = None

    def chat(self) -> Chat:
        choice, format = self.tool_choice, self.text.format
        system = [Message(role="system", content=self.instructions)] if self.instructions else []
        schema = ReplySchema(name=format.name, json_schema=format.json_schema)
        named = None if isinstance(choice, str) else choice.name
        return Chat(
            messages=reading.one_system_message([*system, *self._messages()]),
            tools=self.chosen(self._tools(self.tools, None), named),
            tool_choice=choice if isinstance(choice, str) else "required",
            reply_schema=None if format.type == "text" else schema,
            sampling=reading.sampling(self, think=reading.effort(self.reasoning.effort)),
        )

    def _tools(self, tools: list[_Tool], namespace: str | None) -> Iterator[ToolSpec]:
        for tool in tools:
            if tool.type == "namespace":
                yield from self._tools(tool.tools, tool.name)
            elif tool.type in ("function", "custom"):
                parameters = _FREE_TEXT if tool.type == "custom" else tool.parameters
                yield reading.tool(flat_name(namespace, tool.name), tool.description, parameters)
            else:  # Codex offers a web search to every model.
                self.ignore(f"tools.{tool.type}")

    def _messages(self) -> list[Message]:
        """The items of one turn of the model's make one message."""
        messages: list[Message] = []
        for each in map(self._message, self.input):
            last = messages[-1] if messages else None
            if last and last.role == each.role == "assistant":
                messages[-1] = Message(
                    role="assistant",
                    content="\n".join(filter(None, [last.content, each.content])),
                    tool_calls=last.tool_calls + each.tool_calls,
                    reasoning=last.reasoning + each.reasoning,
                )
            else:
                messages.append(each)
        return messages

    def _message(self, item: _Item) -> Message:
        name = flat_name(item.namespace, item.name)
        match item.type:
            case "message":
                role = "system" if item.role == "developer" else item.role
                return self.message(role, map(self._part, item.content))
            case "reasoning":
                return Message(role="assistant", reasoning=item.thoughts)
            case "function_call":
                call = self.call(item.call_id, name, item.arguments)
                return Message(role="assistant", tool_calls=(call,))
            case "custom_tool_call":
                call = ToolCall(id=item.call_id, name=name, arguments={"input": item.input})
                return Message(role="assistant", tool_calls=(call,))
            case "function_call_output" | "custom_tool_call_output":
                parts = map(self._part, item.output)
                return self.message("tool", parts, tool_call_id=item.call_id)
        return Message(role="user", content=self.unknown_part("input", item.type, item))

    def _part(self, part: _Part) -> str | Image:
        if part.type in ("text", "input_text", "output_text", "refusal"):
            return part.text or part.refusal
        if part.type == "input_image" and part.image_url:
            return Image(url=part.image_url, detail=part.detail)
        return self.unknown_part("input.content", part.type, part)


API = Api("responses", Responses(), "chat", _ResponseRequest, ResponseWriter, chunk_of)
