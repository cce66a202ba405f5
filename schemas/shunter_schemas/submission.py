"""A task as a user hands it in, on the bus or over HTTP."""

from typing import Any, Literal

from pydantic import ConfigDict, field_validator, model_validator

from .base import Json, Model, Priority
from .ids import Id
from .limits import MAX_TEXT_BYTES


class Turn(Model):
    """An earlier message."""

    role: Literal["system", "user", "assistant"]
    content: str


class Submission(Model):
    """The body of `shunter.submit.<client>` and of `POST /v1/tasks`."""

    model_config = ConfigDict(extra="forbid")

    text: str
    """What to do, in any language; at most 1 MB."""
    task_id: Id | None = None
    """The same id never runs twice. Without one, Shunter makes one."""
    project: Id | None = None
    """The configured project whose files the task may read."""
    conversation: Id | None = None
    priority: Priority = "foreground"
    context: str | tuple[Turn, ...] | None = None
    """Background for the model: text, or earlier messages."""
    metadata: Json | None = None
    """Echoed on the task's first and closing events."""
    version: Literal[1] = 1

    @model_validator(mode="before")
    @classmethod
    def _ignore_client(cls, raw: Any) -> Any:
        # The client comes from the subject or the token, whatever the body says.
        return {k: v for k, v in raw.items() if k != "client"} if isinstance(raw, dict) else raw

    @field_validator("text")
    @classmethod
    def _check_text(cls, text: str) -> str:
        if not text.strip():
            raise ValueError("it is empty; say what the task is")
        if (size := len(text.encode(errors="replace"))) > MAX_TEXT_BYTES:
            raise ValueError(f"it has {size:,} bytes, and the limit for a task's text is 1 MB")
        return text
