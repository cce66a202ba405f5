"""Estimates a model's memory on a GPU from Ollama's metadata."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from shunter.config.models import KvCacheType, ModelConfig

GB = 1024**3
# A block of 32 quantised values also stores a scale of two bytes.
_BYTES_A_VALUE: dict[KvCacheType, float] = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_CONTEXT_STEP = 1024


@dataclass(frozen=True)
class Shape:
    """The properties of a model that its memory depends on."""

    weights_id: str
    """The same for two names of one file, which Ollama serves from one load."""
    weights: int
    cache_values: int
    """Values that the KV cache holds for each token."""
    trained_context: int | None

    @classmethod
    def of(cls, weights_id: str, weights: int, info: Mapping[str, Any]) -> Self:
        """`info` is the `model_info` of /api/show."""

        def value(key: str) -> Any:
            return info.get(f"{info.get('general.architecture')}.{key}")

        def per_layer(key: str) -> list[int]:
            found = value(key) or 0
            return list(found) if isinstance(found, list) else [found] * (value("block_count") or 0)

        heads = max(per_layer("attention.head_count"), default=0) or 1
        kv_heads = sum(per_layer("attention.head_count_kv") or ()) or sum(
            per_layer("attention.head_count")
        )
        usual = (value("embedding_length") or 0) // heads
        width = (value("attention.key_length") or usual) + (
            value("attention.value_length") or usual
        )
        # An encoder reads a text in one pass, and keeps no cache.
        values = 0 if value("attention.causal") is False else kv_heads * width
        return cls(weights_id, weights, values, value("context_length"))

    def context_for(self, wanted: int) -> int:
        """Ollama loads no more than the model was trained for."""
        return min(wanted, self.trained_context or wanted)


@dataclass(frozen=True)
class Estimate:
    weights: int
    overhead: int
    cache_a_token: float
    context: int
    stated: int | None
    """The config's `vram_gb`, which overrides the rest."""

    @classmethod
    def of(cls, shape: Shape, model: ModelConfig) -> Self:
        assert model.fixed_context, "a model that Shunter loads has a context"
        return cls(
            weights=shape.weights,
            overhead=round(shape.weights * 0.04 + 0.1 * GB),  # Buffers for computing.
            cache_a_token=shape.cache_values
            * _BYTES_A_VALUE[model.kv_cache_type]
            * (model.slots or 1),
            context=shape.context_for(model.fixed_context),
            stated=round(model.vram_gb * GB) if model.vram_gb else None,
        )

    @property
    def cache(self) -> int:
        return round(self.cache_a_token * self.context)

    @property
    def total(self) -> int:
        return self.stated or self.weights + self.cache + self.overhead

    def largest_context(self, room: float, shape: Shape) -> int:
        """0 if there is none."""
        left = room - self.weights - self.overhead
        if left < 0 or not self.cache_a_token:
            return 0 if left < 0 else shape.trained_context or self.context
        return shape.context_for(int(left / self.cache_a_token) // _CONTEXT_STEP * _CONTEXT_STEP)

    def refusal(self, name: str, gpu: str, room: float, shape: Shape) -> str:
        """Why the model can never fit in `room`, with the arithmetic and the fix."""
        if self.stated:
            sum, fix = f"models.{name}.vram_gb says so", "Correct that"
        else:
            sum = (
                f"{gb(self.weights)} of weights, {gb(self.cache)} of KV cache and "
                f"{gb(self.overhead)} of overhead"
            )
            most = self.largest_context(room, shape)
            fix = f"Lower models.{name}.context to {most}" if most else "Choose a smaller model"
        return (
            f'Model "{name}" needs {gb(self.total)} at context {self.context} ({sum}), but GPU '
            f'"{gpu}" has {gb(room)} for it. {fix}, or set allow_spill to overflow into RAM.'
        )


def gb(size: float) -> str:
    return f"{round(size / GB, 2 if size < 10 * GB else 1):g} GB"
