"""The ways to reach a model. Each takes a request in OpenAI's format, and gives its chunks.

Ollama and OpenAI-compatible servers on plain HTTP are called directly. litellm, which serves the
rest, costs ten times the CPU for a call, 250 MB, and seconds at start-up.
"""

from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol, runtime_checkable

from shunter_schemas import Embedding, Json

ONLY_FOR_OLLAMA = ("context", "think", "top_k")


class Provider(Protocol):
    def stream(self, request: Json) -> AsyncGenerator[Json, None]: ...


class Embedded(NamedTuple):
    vectors: list[list[float]]
    tokens: int | None


@runtime_checkable
class Embedder(Protocol):
    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded: ...
