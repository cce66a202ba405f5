"""What is said to a model and by it, in no provider's format."""

from typing import Literal

from .base import Json, Model, Usd


class ToolSpec(Model):
    """A tool, as a model is told of it."""

    name: str
    description: str
    parameters: Json
    """The JSON schema of its arguments."""

    @property
    def summary(self) -> str:
        """The first paragraph of its description, on one line."""
        return " ".join(self.description.partition("\n\n")[0].split())


class ToolCall(Model):
    """A model's wish to run a tool."""

    id: str
    name: str
    arguments: Json


class Message(Model):
    """One turn of a chat."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """On a `tool` message: the call that it answers."""


class ReplySchema(Model):
    """The shape that a structured reply must have."""

    name: str
    json_schema: Json


class Sampling(Model):
    """A caller's wishes, in OpenAI's terms. What is None is left to the config."""

    temperature: float | None = None
    max_tokens: int | None = None
    """The model's `max_output_tokens` still caps it."""
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    think: bool | str | None = None
    """Whether or how hard to reason. Only Ollama is told."""


class Embedding(Model):
    """Asks for a vector of each message, in place of a reply."""

    dimensions: int | None = None
    truncate: bool = False
    """Whether Ollama may cut a text that is too long."""


class Chat(Model):
    """A self-contained request to a model."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    reply_schema: ReplySchema | None = None
    sampling: Sampling | None = None
    embedding: Embedding | None = None


class Usage(Model):
    """Token counts, as the server reported them."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cost: Usd | None = None
    """What the provider says that it charged. OpenRouter does."""


class RawToolCall(Model):
    """A tool call as the model wrote it, which may be unfinished or malformed."""

    id: str
    name: str
    arguments: str


class Response(Model):
    """All that a model sent in one attempt, before any of it is checked."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[RawToolCall, ...] = ()
    finish_reason: str | None = None
    model_version: str | None = None
    usage: Usage | None = None
