"""Messages to and from a model, in no provider's format."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Json, Model, Usd

Temperature: TypeAlias = Annotated[float, Field(ge=0, le=100)]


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
    enforced: bool = True
    """If not, the reply is only checked. Many servers call no tool while they enforce a schema."""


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
    grows: bool = False
    """Other calls begin with the same messages, so they are worth caching."""


class Usage(Model):
    """Token counts, as the server reported them."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: int | None = None
    """How many of the prompt's came from the server's cache. None if it doesn't say."""
    cache_write_tokens: int | None = None
    """How many of the rest it stored there, at a price of their own."""
    cost: Usd | None = None
    """What the provider says that it charged. OpenRouter does."""


class RawToolCall(Model):
    """A tool call as the model wrote it, which may be unfinished or malformed."""

    id: str
    name: str
    arguments: str


class Response(Model):
    """A model's raw response in one attempt, before it is checked."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[RawToolCall, ...] = ()
    finish_reason: str | None = None
    model_version: str | None = None
    usage: Usage | None = None
