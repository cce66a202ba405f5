"""Conversations: how one is set up, what it remembers, and what readers get of it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt

from .attachments import Attachment
from .base import Json, Model, sparse
from .chat import Message, Temperature

_Name = Annotated[str, Field(min_length=1, max_length=200)]


class StructuredReply(Model):
    """Asks for a reply as checked JSON."""

    json_schema: Json | None = None
    """The JSON schema of an object."""
    validator: _Name | None = None
    """A read-only tool, which gets the reply's fields and says whether the reply will do."""
    retries: Annotated[int, Field(ge=0, le=10)] | None = None
    """How often a rejected reply goes back to the model. By default, twice."""
    timeout: Annotated[float, Field(gt=0, le=86400)] | None = None
    """Seconds, from when the turn starts."""
    fallback: Any = None
    """The result if there is no good reply in time. Without one, the task fails."""

    def over(self, usual: "StructuredReply | None") -> "StructuredReply":
        """A turn's wishes, on top of its conversation's. Another schema inherits nothing."""
        if usual is None or self.json_schema not in (None, usual.json_schema):
            return self
        return usual.model_copy(update={name: own for name, own in self if own is not None})


class NewReply(StructuredReply):
    """Asks for a reply as checked JSON."""

    model_config = ConfigDict(extra="forbid")


class Setup(Model):
    """The setup that makes a conversation a chat, whose turns go straight to the model."""

    system_prompt: Annotated[str, Field(pattern=r"\S")] | None = None
    tools: tuple[_Name, ...] = ()
    """Patterns for the names of the tools that the model may call."""
    state_argument: _Name | None = None
    """A tool's argument of this name is given the state, and hidden from the model."""
    reply: StructuredReply | None = None
    """What a turn's reply is, unless the turn says otherwise."""
    model: _Name | None = None
    """A model or a tier. Without one, each call is routed."""
    temperature: Temperature | None = None
    history_messages: PositiveInt | None = None
    """Outranks the setting of the same name."""


class NewSetup(Setup):
    """The body of `PUT /v1/conversations/{id}`."""

    model_config = ConfigDict(extra="forbid")

    reply: NewReply | None = None


class ChatHistory(Model):
    """The history that a model is sent: a summary, then the messages since."""

    summary: str = ""
    messages: tuple[Message, ...] = ()
    put_off: int = 0
    """How many messages there were when a summary last failed."""
    too_many_tokens: int | None = None
    """The size of a prompt that a server has refused since the last summary."""
    state: Json | None = None
    """The application's latest."""
    state_shown: bool = False
    """Whether the messages add up to that state."""
    attachments: tuple[Attachment, ...] = sparse(())
    branches: dict[str, str] = sparse({})
    """For each project, the last branch that a turn has made."""

    def plus(self, *messages: Message) -> Self:
        return self.model_copy(update={"messages": (*self.messages, *messages)})


class ConversationView(Model):
    """A conversation, without its turns."""

    id: str
    title: str = ""
    """The start of its first message."""
    project: str | None = None
    """The latest that a message named. A message that names none gets this one."""
    turns: int = 0
    """How many have ended."""
    open_tasks: tuple[str, ...] = ()
    """The task whose turn it is, and then those that wait."""
    created_at: datetime
    updated_at: datetime


class Conversation(ConversationView):
    """A conversation, with its setup and what it remembers of its old turns."""

    setup: Setup | None = None
    summary: str = ""
    state: Json | None = None


class TurnView(Model):
    """A message, and what came of it."""

    number: int
    task: str
    text: str
    state: Json | None = None
    """The state that was sent with it."""
    outcome: Literal["completed", "failed", "cancelled"]
    answer: str | None = None
    result: Any = None
    fallback: bool = False
    error: str | None = None
    submitted_at: datetime
    closed_at: datetime
