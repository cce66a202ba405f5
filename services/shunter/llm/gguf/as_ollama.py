"""Describes a model of a `models_dir` as Ollama describes one of its own."""

from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from shunter.config.models import ModelConfig
from shunter_schemas import Json

from ..gpu.placement import Device
from .files import ModelFiles, models_in
from .header import keys_of
from .launch import Launch, capabilities_of


def tags_of(folder: Path) -> dict[str, Json]:
    """The entries of /api/tags, by the models' names."""
    return {name: _entry(files) for name, files in models_in(folder).items()}


def shown(files: ModelFiles, launch: Launch) -> Json:
    """The reply of /api/show."""
    keys = dict(keys_of(files.parts[0]))
    template = keys.pop("tokenizer.chat_template", "")
    keys[f"{keys.get('general.architecture')}.context_length"] = launch.shape.num_ctx
    return {
        "template": template,
        "parameters": f"{'num_ctx':30} {launch.shape.num_ctx}",
        "model_info": keys,
        "capabilities": capabilities_of(files),
        **{name: _entry(files)[name] for name in ("details", "modified_at")},
    }


def loaded(files: ModelFiles, model: ModelConfig, device: Device) -> Json:
    """The entry of /api/ps. The queue keeps a model until another needs its memory."""
    launch = Launch.plan(files, model, device.room)
    size = round(launch.estimate.total)
    sizes = {"size": size, "size_vram": 0 if device.is_ram else min(size, round(device.room))}
    never = {"expires_at": "2318-01-01T00:00:00Z"}  # As Ollama writes a keep_alive of -1.
    return _entry(files) | sizes | never | {"context_length": launch.shape.num_ctx}


def _entry(files: ModelFiles) -> Json:
    first = files.parts[0]
    keys = keys_of(first)
    family = keys.get("general.architecture", "")
    return {
        "name": files.name,
        "model": files.name,
        "modified_at": datetime.fromtimestamp(first.modified, UTC).isoformat(),
        "size": files.size,
        "digest": sha256(repr(files.all).encode()).hexdigest(),
        "details": {
            "format": "gguf",
            "family": family,
            "families": [family],
            "parameter_size": keys.get("general.size_label", ""),
            "quantization_level": files.quant or _file_type(keys),
        },
    }


def _file_type(keys: Json) -> str:
    from gguf import LlamaFileType  # It imports NumPy.

    names = {each.value: each.name.partition("_")[2] for each in LlamaFileType}
    return names.get(keys.get("general.file_type", -1), "")
