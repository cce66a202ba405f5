"""Estimates a model's memory on a GPU from the keys of its GGUF file."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from shunter.config.models import LEAST_OLLAMA_CONTEXT, KvCacheType, ModelConfig

GB = 1024**3
# A block of 32 quantised values also stores a scale of two bytes.
_BYTES_A_VALUE: dict[KvCacheType, float] = {"f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
_CONTEXT_STEP = 1024
_BATCH = 512  # A window also holds the tokens that are being read.
# No key says so: in these, every so-manyth layer sees the whole context, and the rest a window.
_FULL_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gptoss": 2, "gpt-oss": 2, "cohere2": 4}
_FULL_EVERY |= {"olmo2": 4, "olmo3": 4, "exaone4": 4}
_MOST_PATCHES = 4096


@dataclass(frozen=True)
class Shape:
    """What a server tells of a model before it loads it."""

    weights_id: str
    """An id that two names of one file share, as Ollama serves them from one load."""
    weights: int | None = None
    """The bytes of the weights, or None if the server doesn't tell."""
    cache_values: int = 0
    """Values that the KV cache holds for each token."""
    window_values: int = 0
    """More that it holds for each token within `window`."""
    window: int = 0
    state: int = 0
    """Bytes that its recurrent layers keep for each slot, however long the context."""
    vision: int = 0
    """Bytes for encoding an image. The projector's weights are part of `weights`."""
    trained_context: int | None = None
    num_ctx: int | None = None
    """The context that the Modelfile sets, or that Shunter starts its server with."""
    load_options: Mapping[str, int | bool] = field(default_factory=dict)
    """The Modelfile's other load options."""
    shifts: bool | None = None
    """Ollama's `shift`, unless a call sets it. None where a change of it needs no new load."""
    adapters: tuple[str, ...] = ()
    slots: int | None = None
    """The calls of this model that its server runs at a time, whatever the config says."""
    keeps_prompts: bool = True
    """Whether its server is expected to cache prompts outside its slots."""

    @classmethod
    def of(
        cls,
        weights_id: str,
        weights: int,
        info: Mapping[str, Any],
        projector: Mapping[str, Any] | None = None,
    ) -> Self:
        """`info` and `projector` are the `model_info` and the `projector_info` of /api/show."""
        keys = _Keys(info)
        layers = list(_layers(keys))
        state = keys.number("ssm.inner_size") * keys.number("ssm.state_size") * 4
        return cls(
            weights_id,
            weights,
            cache_values=sum(layer.values for layer in layers if not layer.slides),
            window_values=sum(layer.values for layer in layers if layer.slides),
            window=keys.number("attention.sliding_window"),
            state=state * sum(not layer.values for layer in layers),
            vision=max(_vision(keys), _vision(_Keys(projector or {}))),
            trained_context=keys.number("context_length") or None,
        )

    def context_for(self, wanted: int) -> int:
        """Ollama loads no more than the model was trained for."""
        return min(wanted, self.trained_context or wanted)


def usual_context(vram_gb: float | None) -> int:
    """The context that Ollama chooses for such a card, unless it was started with another."""
    for least_gb, context in ((47, 262144), (23, 32768)):
        if vram_gb and vram_gb >= least_gb:
            return context
    return LEAST_OLLAMA_CONTEXT


class _Keys:
    """A GGUF file's keys, which stand under the name of its architecture."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        self.architecture = str(info.get("general.architecture"))
        self._info = info

    def get(self, key: str) -> Any:
        return self._info.get(f"{self.architecture}.{key}")

    def number(self, key: str, layer: int | None = None) -> int:
        """A key may have one value for each layer. Without a `layer`, it is the largest."""
        if isinstance(found := self.get(key) or 0, list):
            return int(max(found) if layer is None else found[layer % len(found)])
        return int(found)


class _Layer(NamedTuple):
    values: int
    slides: bool


def _layers(keys: _Keys) -> Iterator[_Layer]:
    """The layers that have a cache of their own."""
    if keys.get("attention.causal") is False:  # An encoder reads a text in one pass.
        return
    usual = keys.number("embedding_length") // (keys.number("attention.head_count") or 1)
    heads_key = (
        f"attention.head_count{'' if keys.get('attention.head_count_kv') is None else '_kv'}"
    )
    interval = keys.number("full_attention_interval") or 1
    for layer in range(keys.number("block_count") - keys.number("attention.shared_kv_layers")):
        slides = _slides(keys, layer)
        width = sum(
            (slides and keys.number(f"attention.{part}_length_swa"))
            or keys.number(f"attention.{part}_length")
            or usual
            for part in ("key", "value")
        )
        values = keys.number(heads_key, layer) * width
        if rank := keys.number("attention.kv_lora_rank"):  # All heads share one latent vector.
            values = values and rank + keys.number("rope.dimension_count")
        yield _Layer(0 if (layer + 1) % interval else values, slides)


def _slides(keys: _Keys, layer: int) -> bool:
    if not keys.number("attention.sliding_window"):
        return False
    pattern = keys.get("attention.sliding_window_pattern")
    if isinstance(pattern, list) and pattern:
        return bool(pattern[layer % len(pattern)])
    return bool((layer + 1) % (pattern or _FULL_EVERY.get(keys.architecture, 1)))


def _vision(keys: _Keys) -> int:
    """An image's attention scores, in f32, are by far its largest buffer."""
    side = keys.number("vision.image_size") // (keys.number("vision.patch_size") or 1)
    patches = min(side**2 or _MOST_PATCHES, _MOST_PATCHES)
    return 4 * patches**2 * keys.number("vision.attention.head_count")


@dataclass(frozen=True)
class Estimate:
    shape: Shape
    context: int | None
    """The context that is estimated for, or None if its server tells nothing of the model."""
    slots: int
    bytes_a_value: float
    stated: int | None
    """The config's `vram_gb`, which overrides the rest."""

    @classmethod
    def of(cls, shape: Shape, model: ModelConfig, context: int | None) -> Self:
        stated = round(model.vram_gb * GB) if model.vram_gb else None
        slots = shape.slots or model.slots or 1
        context = context and shape.context_for(context)
        return cls(shape, context, slots, _BYTES_A_VALUE[model.kv_cache_type], stated)

    @property
    def weights(self) -> int:
        return self.shape.weights or 0

    @property
    def overhead(self) -> int:
        """Buffers for computing."""
        return round(self.weights * 0.04 + 0.1 * GB) + self.shape.vision

    @property
    def cache(self) -> int:
        shape, tokens = self.shape, (self.context or 0) * self.slots
        recent = min(tokens, shape.window * self.slots + _BATCH)
        values = shape.cache_values * tokens + shape.window_values * recent
        return round(values * self.bytes_a_value) + shape.state * self.slots

    @property
    def total(self) -> float:
        """A model of which nothing is known is loaded alone."""
        if self.stated or self.shape.weights is None:
            return self.stated or math.inf
        return self.weights + self.cache + self.overhead

    @property
    def least(self) -> int:
        """The bytes below which the model is unlikely to fit."""
        return self.stated or self.weights

    def largest_context(self, room: float) -> int:
        """The largest context with which the model fits this room, or 0 if there is none."""
        most = self.shape.trained_context or self.context or 0
        contexts = [*range(_CONTEXT_STEP, most, _CONTEXT_STEP), most]
        fitting = bisect_right(
            contexts, room, key=lambda context: replace(self, context=context, stated=None).total
        )
        return contexts[fitting - 1] if fitting else 0

    def refusal(self, name: str, gpu: str, room: float, measured: int) -> str:
        """Why a model that may not spill is refused, with the arithmetic and the fix."""
        most = self.largest_context(room)
        fix = f"Lower models.{name}.context to {most}" if most else "Choose a smaller model"
        return (
            f'Model "{name}" took {gb(measured)} at context {self.context}, but GPU "{gpu}" has '
            f"{gb(room)} for it. {fix}, or remove allow_spill = false, to overflow into RAM."
        )


def gb(size: float) -> str:
    return f"{round(size / GB, 2 if size < 10 * GB else 1):g} GB"
