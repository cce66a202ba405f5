"""Chooses the context, the slots and the other arguments with which llama.cpp runs a model."""

import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from shunter.base.digests import digest
from shunter.base.paths import cache_dir, program_dir
from shunter.config.models import ModelConfig, ServerConfig
from shunter_schemas import Json

from ..gpu import cards
from ..gpu.memory import GB, Estimate, Shape, usual_context
from .files import ModelFiles
from .header import keys_of

_USUAL_CONTEXT = 32768
_LEAST_CONTEXT = 8192
"""A model that doesn't fit with this gets it anyway, and llama.cpp puts some layers in RAM."""
_EMBEDDERS_CONTEXT = 8192
_MOST_SLOTS = 4
_MARGIN = 1.5 * GB
"""A process has a CUDA context, and llama.cpp moves layers to RAM to leave 1 GB free."""
_RANKS = (4, None)
"""The `pooling_type` of a reranker. llama.cpp's converter writes none for a cross-encoder."""


def conda_package() -> str:
    """conda-forge's build for this machine. Its build for the CPU runs other cards by Vulkan.

    CUDA 13 has dropped older cards, such as the P40.
    """
    if cards.nvidia_cards():
        return "llama.cpp * cuda12*"
    return "llama.cpp * cpu*" if sys.platform == "linux" else "llama.cpp"


def find_llama_server() -> Path | None:
    """The one on PATH, or else the one that Shunter has installed."""
    if found := shutil.which("llama-server"):
        return Path(found)
    prefix = program_dir(cache_dir(), conda_package())
    return prefix / "bin" / "llama-server" if (prefix / ".complete").exists() else None


def entry_for(name: str, server: ServerConfig, models: Iterable[ModelConfig]) -> ModelConfig:
    """The config's entry for a model of this server. Of several, the largest context counts."""
    own = [model for model in models if model.served_as == (server.api_base, name)]
    return max(own, key=lambda model: model.context or 0) if own else server.model(name)


def capabilities_of(files: ModelFiles) -> list[str]:
    """What the model can do, in Ollama's words."""
    keys = keys_of(files.parts[0])
    if _embeds(keys):
        return ["embedding"]
    template = keys.get("tokenizer.chat_template", "")
    projector = keys_of(files.projector) if files.projector else {}
    able = {
        "completion": True,
        "tools": "tool_call" in template or "tools" in template,
        "thinking": "<think>" in template or "thinking" in template,
        "vision": projector.get("clip.has_vision_encoder"),
        "audio": projector.get("clip.has_audio_encoder"),
    }
    return [name for name, has_it in able.items() if has_it]


@dataclass(frozen=True)
class Launch:
    estimate: Estimate
    arguments: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        return self.estimate.shape

    @classmethod
    def plan(cls, files: ModelFiles, model: ModelConfig, room: float) -> Self:
        """`room` is the bytes that the GPU has for the model. This reads the model's files."""
        keys, projector = keys_of(files.parts[0]), files.projector
        shape = Shape.of("", files.size, keys, keys_of(projector) if projector else None)
        room -= min(_MARGIN, room / 8)
        estimate = replace(Estimate.of(shape, model, None), stated=None)
        context = _context(estimate, model, keys, room)
        estimate = replace(estimate, context=context)
        arguments = ["--model", str(files.parts[0].path), "--alias", files.name]
        arguments += ["--offline", "--no-webui", "--jinja"]
        if projector:
            arguments += ["--mmproj", str(projector.path)]
        if _embeds(keys):  # An encoder must read a whole text in one batch.
            arguments.append(
                "--reranking" if _own(keys, "pooling_type") in _RANKS else "--embeddings"
            )
            arguments += ["--batch-size", str(context), "--ubatch-size", str(context)]
        slots = model.slots or _slots(estimate, room)
        arguments += ["--ctx-size", str(context * slots), "--parallel", str(slots)]
        arguments += ["--cache-type-k", model.kv_cache_type, "--cache-type-v", model.kv_cache_type]
        arguments += model.arguments
        weights_id = digest(arguments, [(file.size, file.modified) for file in files.all])
        shape = replace(shape, weights_id=weights_id, num_ctx=context, slots=slots)
        return cls(Estimate.of(shape, model, context), tuple(arguments))


def _own(keys: Json, name: str) -> object:
    return keys.get(f"{keys.get('general.architecture')}.{name}")


def _embeds(keys: Json) -> bool:
    return bool(_own(keys, "pooling_type")) or _own(keys, "attention.causal") is False


def _context(estimate: Estimate, model: ModelConfig, keys: Json, room: float) -> int:
    shape = estimate.shape
    if model.context or _embeds(keys):
        return shape.context_for(model.context or _EMBEDDERS_CONTEXT)
    wanted = max(_USUAL_CONTEXT, usual_context(room / GB))
    return shape.context_for(max(min(wanted, estimate.largest_context(room)), _LEAST_CONTEXT))


def _slots(estimate: Estimate, room: float) -> int:
    """More slots than one are added only while they leave half of the card to other models."""
    counts = range(2, _MOST_SLOTS + 1)
    return max((n for n in counts if replace(estimate, slots=n).total <= room / 2), default=1)
