"""The prompts that a scripted model gets, and the replies that it can give."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shunter_schemas import Json


@dataclass(frozen=True)
class Prompt:
    """One request to the model."""

    request: Json
    """The whole of it, in OpenAI's format."""

    @property
    def messages(self) -> list[Json]:
        return list(self.request["messages"])

    @property
    def text(self) -> str:
        """All messages, joined."""
        return "\n".join(map(_text_of, self.messages))

    @property
    def last(self) -> str:
        """The last message: the user's, or a tool's result."""
        return _text_of(self.messages[-1])

    @property
    def schema(self) -> str | None:
        """The name of the reply's schema: a prompt's or an action's, `tool`, or `reply`."""
        name = self.request.get("response_format", {}).get("json_schema", {}).get("name")
        return str(name) if name else None

    @property
    def tools(self) -> list[str]:
        """The names of the tools that it may call."""
        if self.request.get("tool_choice") == "none":
            return []
        return [tool["function"]["name"] for tool in self.request.get("tools", [])]

    @property
    def tool_results(self) -> list[str]:
        return [_text_of(message) for message in self.messages if message["role"] == "tool"]


def _text_of(message: Json) -> str:
    if isinstance(content := message.get("content") or "", str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


class Gate:
    """Holds replies after their first chunk, until it is opened. Any thread may use it."""

    def __init__(self) -> None:
        self._opened = threading.Event()
        self.held = 0
        """How many replies wait here now."""

    def open(self) -> None:
        self._opened.set()

    @property
    def is_open(self) -> bool:
        return self._opened.is_set()


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: Json | str = field(default_factory=dict)
    """A string is sent as it is, so it can be malformed."""


@dataclass(frozen=True)
class Reply:
    """A reply in full. A rule also takes a string for text, and a dict for JSON."""

    text: str | Sequence[str] = ""
    """A list gives the exact chunks."""
    tool_calls: Sequence[ToolUse] = ()
    finish_reason: str | None = "stop"
    delay: float = 0
    """Seconds before each chunk."""
    gate: Gate | None = None
    status: int = 200
    """Any other status is an HTTP error, with `text` as its message."""
    headers: Mapping[str, str] = field(default_factory=dict)
    usage: tuple[int, int] | None = None
    """The tokens to report for the prompt and the reply, in place of a count."""


def call(tool: str, /, **arguments: Any) -> Reply:
    """A reply that calls one tool."""
    return Reply(tool_calls=[ToolUse(tool, arguments)], finish_reason="tool_calls")


def error(status: int, message: str = "Scripted error.", retry_after: float | None = None) -> Reply:
    """An HTTP error."""
    headers = {} if retry_after is None else {"Retry-After": f"{retry_after:g}"}
    return Reply(message, status=status, headers=headers)


def triage(kind: str, complexity: str = "simple", language: str = "English") -> Reply:
    """A reply to the triage prompt."""
    return Reply(json.dumps({"kind": kind, "complexity": complexity, "language": language}))


def goals(**dependencies: Sequence[str]) -> Reply:
    """A reply to the decompose prompt: `goals(a=[], b=["a"])`. Goal `a` is titled "Goal a"."""
    listed = [
        {"id": id, "title": f"Goal {id}", "depends_on": list(needs), "complexity": "medium"}
        for id, needs in dependencies.items()
    ]
    return Reply(json.dumps({"goals": listed}))
