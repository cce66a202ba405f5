"""Named actions: one model call each, described by a Markdown file."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from .base import Json, Model, Priority
from .chat import Chat
from .ids import Id
from .submission import Addressed


class ActionInput(Addressed):
    """The body of `POST /v1/actions/{name}`."""

    model_config = ConfigDict(extra="forbid")

    input: Any
    """Text, or any other JSON that the action takes."""
    variables: Json = Field(default={})
    task_id: Id | None = None
    """The same id never runs twice. Without one, Shunter makes one."""
    project: Id | None = None
    """Whose settings and budget apply."""
    priority: Priority = "foreground"
    metadata: Json | None = None
    """Echoed on the task's first and closing events."""
    version: Literal[1] = 1


class ActionSubmission(ActionInput):
    """A message on `shunter.submit.<client>` that runs an action."""

    action: Id


class ActionCall(Model):
    """An action, filled in."""

    name: str
    chat: Chat
    tier: str | None = None


class ActionResult(Model):
    """An action's checked reply."""

    result: Any
    """An object that fits the action's schema; text if it has none."""
    task: str


class ActionView(Model):
    """A named action's input, variables and reply."""

    name: str
    description: str
    input: Json
    variables: dict[str, Json]
    """The JSON schema of each. One without a `default` is required."""
    reply_schema: Json | None
    tier: str | None
    temperature: float | None
