"""The ways to reach a model. Each takes a request in OpenAI's format, and gives its chunks.

Beside OpenAI's fields, a request may have `context`, `think`, `thinking_budget` and llama.cpp's
samplers, `truncate` for Ollama, and `defaults` in place of the config's `options`. An empty
chunk is a ping.

Ollama and OpenAI-compatible servers on plain HTTP are called directly. litellm, which serves the
rest, costs ten times the CPU for a call, 250 MB, and seconds at start-up.
"""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol, runtime_checkable

from shunter_schemas import Embedding, Json


class Provider(Protocol):
    def stream(self, request: Json) -> AsyncGenerator[Json, None]: ...


@runtime_checkable
class Selective(Protocol):
    def ignores(self, request: Json) -> list[str]:
        """The fields of the request that its server will not be given."""


@runtime_checkable
class Completer(Protocol):
    def complete(self, request: Json) -> AsyncGenerator[Json, None]:
        """The chunks for a request that has `prompt` and `suffix` in place of messages."""


class Embedded(NamedTuple):
    vectors: list[list[float]]
    tokens: int | None


@runtime_checkable
class Embedder(Protocol):
    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded: ...
