"""Reads a caller's body as a chat, and notes what that leaves out."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from shunter.base.text import compact, parse_json
from shunter_schemas import Chat, Image, Json, Message, Sampling, ToolCall, ToolSpec

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
ToolChoice: TypeAlias = Literal["auto", "none", "required"]
Int32: TypeAlias = Annotated[int, Field(gt=-(2**31), lt=2**31)]
Positive: TypeAlias = Annotated[Int32, Field(ge=1)]
Limit: TypeAlias = Annotated[
    Positive | None, BeforeValidator(lambda given: None if given == -1 else given)
]
"""To Ollama and llama.cpp, -1 is no limit."""
Texts: TypeAlias = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
AS_PARTS = BeforeValidator(
    lambda given: [{"type": "text", "text": given}] if isinstance(given, str) else given
)
SAMPLERS = ("min_p", "typical_p", "repeat_penalty", "repeat_last_n")
"""Options that llama.cpp and Ollama have under the same name."""

_MOST_IGNORED = 32
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}")
# PNG, JPEG, GIF and WebP, where a protocol has an image's data.
_IMAGE_DATA = re.compile(
    r'(?:url":"data:image/\w+;base64,|"data":")(?:iVBOR|/9j/|R0lG|UklG)[\w+/=]*'
)


class Shape(BaseModel):
    """Part of a body. A null counts as missing, and unknown fields are kept to be named."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    silent: ClassVar[tuple[str, ...]] = ()
    """Fields that mean nothing to a model, so that leaving them out needs no word."""

    def __init__(self, /, **fields: Any) -> None:
        super().__init__(**{name: value for name, value in fields.items() if value is not None})

    def unknown_fields(self) -> Iterator[str]:
        yield from (name for name in self.model_extra or () if name not in self.silent)
        for name in type(self).model_fields:
            value = getattr(self, name)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Shape):
                    yield from (f"{name}.{inner}" for inner in each.unknown_fields())


class Request(Shape):
    """A whole body. It is judged only if it has to be translated."""

    essential: ClassVar[tuple[str, ...]] = ()
    """Fields that change the reply, and that no translation can honour."""

    model: str = ""
    stream: bool = False
    _problems: tuple[str, ...] = ()
    _ignored: tuple[str, ...] = ()
    _joiner: str = "\n"

    def chat(self) -> Chat:
        return Chat(messages=())

    def refuse(self, field: str, why: str = "it can't be translated") -> None:
        self._problems += (f"{field}: {why}.",)

    def ignore(self, field: str) -> None:
        self._ignored += (field,)

    def message(self, role: Role, parts: Iterable[str | Image], **more: Any) -> Message:
        texts: list[str] = []
        images, length = [], 0
        for part in parts:
            if isinstance(part, Image):
                images.append(part.model_copy(update={"at": length}))
            else:
                length += len(part) + (len(self._joiner) if texts else 0)
                texts.append(part)
        return Message(role=role, content=self._joiner.join(texts), images=tuple(images), **more)

    def call(self, id: str, name: str, arguments: str | Json) -> ToolCall:
        try:
            value = (
                parse_json(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
            )
            return ToolCall(id=id, name=name, arguments=value)
        except ValueError:
            self.refuse("arguments", f'those of a call to "{name[:80]}" are not a JSON object')
            return ToolCall(id=id, name=name, arguments={"text": arguments})

    def chosen(self, tools: Iterable[ToolSpec], name: str | None) -> tuple[ToolSpec, ...]:
        """The tools, or only the one that the caller insists on."""
        kept = tuple(tool for tool in tools if name in (None, tool.name))
        if name and not kept:
            self.refuse("tool_choice", f'"{name[:80]}" is not among the tools')
        return kept

    def unknown_part(self, field: str, kind: str, part: Shape) -> str:
        """Its text for the AI log, which also stands for its size."""
        self.refuse(field, f'a part of type "{kind[:80]}" can\'t be translated')
        return _without_data(part.model_dump(exclude_defaults=True))


@dataclass(frozen=True)
class Reading:
    chat: Chat
    problem: str | None = None
    """Why the chat is not all that the caller has asked for."""
    request: Request | None = None

    @property
    def ignored(self) -> tuple[str, ...]:
        """The fields of the body that the chat leaves out."""
        if (request := self.request) is None:
            return ()
        found = dict.fromkeys(name[:80] for name in (*request.unknown_fields(), *request._ignored))
        return tuple(name for name in found if name not in request.essential)[:_MOST_IGNORED]


def read(shape: type[Request], body: Json, joiner: str = "\n") -> Reading:
    """`joiner` goes between the parts of a message."""
    try:
        request = shape(**body)
        request._joiner = joiner
        chat = request.chat()
    except ValidationError as error:
        causes = (
            f"{'.'.join(map(str, problem['loc']))[:200] or 'body'}: "
            f"{problem['msg'].removeprefix('Value error, ')}."
            for problem in error.errors()[:5]
        )
        whole = Message(role="user", content=_without_data(body))
        return Reading(Chat(messages=(whole,)), problem=" ".join(causes))
    for name in shape.essential:
        if body.get(name) and (name, body[name]) not in (("n", 1), ("best_of", 1)):
            request.refuse(name)
    return Reading(chat, " ".join(dict.fromkeys(request._problems[:5])) or None, request)


def one_system_message(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Many chat templates take a system message only at the start, so later ones are the user's."""
    kept: list[Message] = []
    for each in messages:
        if each.role == "system" and len(kept) == 1 and kept[0].role == "system":
            kept[0] = each.model_copy(update={"content": f"{kept[0].content}\n\n{each.content}"})
        elif each.role == "system" and kept:
            kept.append(each.model_copy(update={"role": "user"}))
        else:
            kept.append(each)
    return tuple(kept)


def tool(name: str, description: str, parameters: Json | None) -> ToolSpec:
    parameters = parameters or {"type": "object", "properties": {}}
    return ToolSpec(name=name, description=description, parameters=parameters)


def sampling(options: Shape, /, **more: Any) -> Sampling:
    """From the fields of `options` that have the names of OpenAI or llama.cpp."""
    fields = {name: getattr(options, name) for name in type(options).model_fields}
    usual = {name: fields.get(name) for name in Sampling.model_fields if name != "options"}
    extra = {name: fields[name] for name in SAMPLERS if fields.get(name) is not None}
    if fields.get("parallel_tool_calls") is False and fields.get("tools"):
        extra["parallel_tool_calls"] = False
    return Sampling(**usual | more | {"options": extra | more.get("options", {})})


def effort(level: str | None) -> bool | str | None:
    return False if level == "none" else level


def for_the_log(chat: Chat) -> Chat:
    """The chat without the data of its images."""

    def outline(each: Message) -> Message:
        urls = (image.url.partition(",")[0][:500] for image in each.images)
        images = (i.model_copy(update={"url": u}) for i, u in zip(each.images, urls, strict=True))
        return each.model_copy(update={"images": tuple(images)}) if each.images else each

    return chat.model_copy(update={"messages": tuple(map(outline, chat.messages))})


def _without_data(value: Any) -> str:
    return _BASE64.sub("…", compact(value))


def without_images(body: str) -> str:
    """A body as JSON, less the data of its images, whose size says nothing of their tokens."""
    return _IMAGE_DATA.sub("", body)
