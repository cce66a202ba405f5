"""What every route of every protocol has."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from shunter.base.text import parse_json
from shunter_schemas import Json, RawToolCall, Response, Sampling, Thought

from .reading import Request

CONTEXT_EXCEEDED = "context_length_exceeded"


class Dialect(ABC):
    """What the routes of one protocol share. The defaults are those of server-sent events."""

    protocol: ClassVar[str]
    media_type: ClassVar[str] = "text/event-stream"
    last_frame: ClassVar[bytes] = b""
    limit_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that limit the output. The last is the one that every server knows."""

    def streams(self, body: Json) -> bool:
        return body.get("stream") is True

    def frame(self, document: Json) -> bytes:
        return f"event: {document['type']}\ndata: {json.dumps(document)}\n\n".encode()

    @abstractmethod
    def error(self, status: int, message: str, code: str | None = None) -> Json: ...

    def error_frame(self, status: int, message: str, code: str | None) -> bytes:
        return self.frame(self.error(status, message, code))

    def pings(self, body: Json, id: str) -> "Pings | None":
        """For a stream of this request. None if the protocol's servers send none."""
        return None

    def is_told_in_stream(self, code: str | None) -> bool:
        """Whether its clients act on this error only as an event, and not as a status."""
        return False

    def options_of(self, body: Json) -> Json:
        """The part of the body that has the temperature and the output limit."""
        return body

    @abstractmethod
    def thinking(self, body: Json, think: bool | str, *, own_server: bool) -> Json:
        """The fields that set the reasoning; none if the body has its own."""

    def unpriced(self, body: Json) -> str | None:
        """A field for which a provider bills more than the price of its tokens."""
        return None


class Pings:
    """Frames that show life, and add nothing to the reply."""

    def __init__(self, frame: bytes) -> None:
        self.frame = frame

    def opening(self) -> bytes:
        """For a stream that the gateway has to begin, as the model has not."""
        return self.frame

    def fitted(self, data: bytes) -> bytes:
        """A part of the model's stream, as it must be after that opening."""
        return data


class UnusableReply(Exception):
    """The model's reply can't be put in the caller's protocol."""


class Writer:
    """Writes a model's reply in the caller's protocol."""

    def __init__(self, body: Json, id: str) -> None:
        self.body = body
        self.id = id
        self.model = body.get("model")
        self.calls_begun = 0

    def piece(self, text: str, reasoning: str) -> list[Json]:
        return []

    def signed(self, thought: Thought) -> list[Json]:
        """The documents that close a block of reasoning with its signature."""
        return []

    def begin_call(self, id: str, name: str) -> list[Json] | None:
        """Opens a tool call, whose arguments follow. None if it can only be given whole."""
        return None

    def arguments(self, text: str) -> list[Json]:
        """A piece of those of the open call."""
        raise NotImplementedError

    def ending(self, response: Response) -> list[Json]:
        """The documents that follow the last piece of a stream."""
        return []

    def whole(self, response: Response) -> Json:
        """The reply for a caller that doesn't stream, once all pieces have been given."""
        raise NotImplementedError

    def vectors(self, vectors: list[list[float]], response: Response) -> Json:
        raise NotImplementedError

    def call_id(self, number: int, own: str) -> str:
        """An id must be unique in the whole conversation, and many servers count from 0 each time.

        The server's own id stays at the end, as Gemini's carries a signature that must go back.
        """
        return f"call_{self.id[:8]}{number}_{own}".rstrip("_")

    def next_call_id(self, own: str) -> str:
        """For a call that is begun now."""
        self.calls_begun += 1
        return self.call_id(self.calls_begun - 1, own)

    def calls(self, response: Response) -> list[RawToolCall]:
        return [
            call.model_copy(update={"id": self.call_id(number, call.id)})
            for number, call in enumerate(response.tool_calls)
        ]

    def parsed_calls(self, response: Response) -> list[tuple[RawToolCall, Json]]:
        """For a protocol whose arguments are objects. It can't carry a call that was cut off."""
        parsed = []
        for call in self.calls(response):
            try:
                if not isinstance(arguments := parse_json(call.arguments.strip() or "{}"), dict):
                    raise ValueError("they are not an object")
                parsed.append((call, arguments))
            except ValueError as error:
                if response.finish_reason != "length":
                    problem = f'The model called "{call.name}" with malformed arguments: {error}.'
                    raise UnusableReply(problem) from None
        return parsed


@dataclass(frozen=True)
class Api:
    """One route."""

    path: str
    """On a server that has it."""
    dialect: Dialect
    action: str
    """For the AI log."""
    request: type[Request]
    writer: type[Writer] | None = None
    """None if the route can't be translated."""
    chunk_of: Callable[[Json], Json] = lambda document: {}
    """What a server's reply, or one document of its stream, says, as a chunk of OpenAI's."""

    @property
    def generates(self) -> bool:
        """Whether the model writes text, so that sampling and an output limit apply."""
        return self.action in ("chat", "complete")

    @property
    def manages(self) -> bool:
        """Whether it changes what a server has, and runs no model."""
        return self.action in ("pull", "delete", "copy", "create")

    def sampling_of(self, body: Json) -> Sampling:
        """The temperature and the output limit that a body states, whatever else it holds."""
        options = self.dialect.options_of(body)
        limits = (options.get(name) for name in self.dialect.limit_fields)
        stated = [int(n) for n in limits if isinstance(n, int | float) and 0 < n < 2**31]
        temperature = options.get("temperature")
        return Sampling(
            temperature=temperature if type(temperature) in (int, float) else None,
            max_tokens=max(stated, default=None),
        )


def chunk(finish_reason: str | None = None, **delta: object) -> Json:
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def call_delta(index: int, id: str | None, name: str | None, arguments: object) -> Json:
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
