"""The tables of the config file for models, the GPUs that they run on, and their tiers."""

import re
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from shunter_schemas import Chat, Priority

from .section import Dollars, HttpUrl, Section, secret_in

CPU = "cpu"
OLLAMA = "ollama_chat/"

KvCacheType: TypeAlias = Literal["f16", "q8_0", "q4_0"]


def _as_chat(id: str) -> str:
    # With "ollama/" litellm would flatten a chat into one prompt.
    return re.sub(r"^ollama/", OLLAMA, id)


def _as_keep_alive(value: str | int) -> str | int:
    """Ollama takes a number of seconds, or a duration with units; not a number in quotes."""
    if isinstance(value, int) or re.fullmatch(r"-?\d+", value):
        return int(value)
    if not re.fullmatch(r"-?((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+", value):
        raise ValueError('write seconds, a duration such as "30m" or "1h30m", or -1 for ever')
    return value


class GpuConfig(Section):
    vram_gb: PositiveFloat
    max_wait_foreground: PositiveFloat = 300
    max_wait_background: PositiveFloat = 1800
    max_coding_jobs: PositiveInt = 1

    @property
    def max_wait(self) -> dict[Priority, float]:
        return {"foreground": self.max_wait_foreground, "background": self.max_wait_background}


class ModelConfig(Section):
    id: Annotated[str, Field(min_length=1), AfterValidator(_as_chat)]
    api_base: HttpUrl | None = None
    api_key_env: str | None = None
    context: PositiveInt | None = None
    keep_alive: Annotated[str | int, AfterValidator(_as_keep_alive)] | None = None
    temperature: NonNegativeFloat = 0.6
    max_output_tokens: PositiveInt = 8192
    timeout: PositiveFloat | None = None
    attempts: PositiveInt = 3
    native_tools: bool | None = None
    cache_points: bool = True
    requests_per_minute: PositiveInt | None = None
    usd_per_million_input: Dollars | None = None
    usd_per_million_output: Dollars | None = None
    usd_per_million_cached_input: Dollars | None = None

    gpu: str | None = None
    slots: PositiveInt | None = None
    vram_gb: PositiveFloat | None = None
    kv_cache_type: KvCacheType = "f16"
    allow_spill: bool = False

    @property
    def api_key(self) -> str | None:
        return secret_in(self.api_key_env)

    @property
    def ollama_base(self) -> str | None:
        """The server's URL, if the model is Ollama's."""
        if not self.id.startswith(OLLAMA):
            return None
        return (self.api_base or "http://127.0.0.1:11434").rstrip("/")

    @property
    def in_ollamas_cloud(self) -> bool:
        """Whether its Ollama only passes its calls on, as a tag such as `120b-cloud` says."""
        return bool(self.ollama_base) and self.served_name.endswith((":cloud", "-cloud"))

    @property
    def server(self) -> str | None:
        """None for a provider's own service."""
        return self.ollama_base or self.api_base

    @property
    def served_name(self) -> str:
        """The model's name on its server."""
        name = self.id.partition("/")[2]
        return ollama_name(name) if self.ollama_base else name

    @property
    def served_as(self) -> tuple[str | None, str]:
        """The same for two entries that name one model on one server."""
        return self.server, self.served_name

    @property
    def swappable(self) -> bool:
        """Whether Shunter loads and unloads it."""
        return bool(self.ollama_base) and self.gpu not in (None, CPU)

    @property
    def fixed_context(self) -> int | None:
        """A model's memory can only be told for a known context."""
        return self.context or (8192 if self.swappable else None)

    def marks_cache(self, chat: Chat) -> bool:
        """Claude caches only what is marked, whoever serves it. Other models need no marks."""
        claude = self.id.startswith("anthropic/") or "claude" in self.id.lower()
        passes_marks = not self.id.startswith((OLLAMA, "openai/"))
        return chat.grows and self.cache_points and claude and passes_marks

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the name of an environment variable, not the key")
        if self.in_ollamas_cloud and self.gpu:
            raise ValueError("this model runs in Ollama's cloud, so remove its gpu")
        if (self.usd_per_million_input is None) != (self.usd_per_million_output is None):
            raise ValueError("set both usd_per_million_input and usd_per_million_output, or none")
        return self


class Tiers(Section):
    local_fast: str | None = None
    local_standard: str | None = None
    local_large: str | None = None
    cloud_reasoning: str | None = None
    cloud_coding: str | None = None
    cloud_premium: str | None = None


TIERS = tuple(Tiers.model_fields)


def ollama_name(name: str) -> str:
    """The name as Ollama lists it: with a tag. Ollama ignores case."""
    return (name if ":" in name.rpartition("/")[2] else f"{name}:latest").lower()
