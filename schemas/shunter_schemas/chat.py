"""Messages to and from a model, in no provider's format."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Json, Model, Usd, sparse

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


class Image(Model):
    """An image in a message."""

    url: str
    """A `data:` URL, or an address. An event has only its beginning, without the data."""
    at: int = 0
    """How many characters of the message's text stand before it."""
    detail: str | None = None


class Thought(Model):
    """A block of reasoning, which a model wants back with the tool calls that followed it."""

    text: str = ""
    signature: str | None = sparse(None)
    redacted: bool = sparse(False)
    """The provider has encrypted the text, and the signature is all that there is."""
    format: str | None = sparse(None)
    id: str | None = sparse(None)
    """With `format`, this is how OpenRouter labels a block."""


class Message(Model):
    """One turn of a chat."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    """On a `tool` message: the call that it answers."""
    images: tuple[Image, ...] = sparse(())
    reasoning: tuple[Thought, ...] = sparse(())
    cache_control: Json | None = sparse(None)
    """A caller's mark, up to which Claude caches the prompt."""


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
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: tuple[str, ...] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    think: bool | str | None = None
    """Whether to reason, or a level of effort."""
    thinking_budget: int | None = sparse(None)
    options: Json = sparse({})
    """Options that only some servers know, such as `min_p`."""


class Completion(Model):
    """Asks to continue the text of the only message, in place of a reply."""

    suffix: str | None = None
    """The text that will follow."""


class Embedding(Model):
    """Asks for a vector of each message, in place of a reply."""

    dimensions: int | None = None
    truncate: bool = False
    """Whether a text that is too long may be cut, as Ollama does."""


class Chat(Model):
    """A self-contained request to a model."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    reply_schema: ReplySchema | None = None
    sampling: Sampling | None = None
    embedding: Embedding | None = None
    completion: Completion | None = sparse(None)
    grows: bool = False
    """Other calls begin with the same messages, so they are worth caching."""

    @property
    def has_images(self) -> bool:
        return any(message.images for message in self.messages)


class Usage(Model):
    """Token counts, as the server reported them."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    cached_tokens: int | None = None
    """How many of the prompt's came from the server's cache. None if it doesn't say."""
    cache_write_tokens: int | None = None
    """How many of the rest it stored there, at a price of their own."""
    hour_cache_write_tokens: int | None = sparse(None)
    """How many of those it stored for an hour, which costs more."""
    reasoning_tokens: int | None = sparse(None)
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
    signed: tuple[Thought, ...] = sparse(())
    """The reasoning in the provider's own blocks, if it signs them."""

    @property
    def thoughts(self) -> tuple[Thought, ...]:
        """The reasoning, as it goes back to the model."""
        return self.signed or ((Thought(text=self.reasoning),) if self.reasoning else ())
