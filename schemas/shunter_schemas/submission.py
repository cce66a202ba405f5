"""A task as a user hands it in, on the bus or over HTTP."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, field_validator, model_validator

from .base import Json, Model, Priority
from .conversations import NewReply
from .ids import Id
from .limits import MAX_TEXT_BYTES


class Turn(Model):
    """An earlier message."""

    role: Literal["system", "user", "assistant"]
    content: str


class Addressed(Model):
    """A body whose client comes from the subject or the token, whatever it says itself."""

    @model_validator(mode="before")
    @classmethod
    def _ignore_client(cls, raw: Any) -> Any:
        return {k: v for k, v in raw.items() if k != "client"} if isinstance(raw, dict) else raw


class Submission(Addressed):
    """The body of `shunter.submit.<client>` and of `POST /v1/tasks`."""

    model_config = ConfigDict(extra="forbid")

    text: str
    """What to do, in any language; at most 1 MB."""
    task_id: Id | None = None
    """The same id never runs twice. Without one, Shunter makes one."""
    project: Id | None = None
    """The configured project whose files the task may read."""
    conversation: Id | None = None
    """The task waits for this conversation's earlier turns, and is told of them."""
    state: Json | None = None
    """The application's whole state. The model is told what has changed."""
    reply: NewReply | None = None
    """Asks for checked JSON, or changes what the conversation's setup asks for."""
    free_chat: bool = False
    """Asks for plain text, although the conversation has a reply schema."""
    priority: Priority = "foreground"
    context: str | tuple[Turn, ...] | None = None
    """Background for the model: text, or earlier messages."""
    metadata: Json | None = None
    """Echoed on the task's first and closing events."""
    version: Literal[1] = 1

    @model_validator(mode="after")
    def _check_reply(self) -> Self:
        if self.reply and self.free_chat:
            raise ValueError("give either reply or free_chat")
        return self

    @field_validator("text")
    @classmethod
    def _check_text(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("it is empty; say what the task is")
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit for a task's text is 1 MB")
        return text
