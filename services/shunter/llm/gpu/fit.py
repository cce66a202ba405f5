"""Checks that a model fits a GPU, for `shunter gpu fit`."""

from contextlib import aclosing

from pydantic import BaseModel

from shunter.base.errors import SetupError, suggest
from shunter.config.models import OLLAMA, ModelConfig
from shunter.config.root import Config

from ..faults import Fault
from .backends.ollama import OllamaServer
from .memory import GB, Estimate, usual_context
from .placement import devices


class Fit(BaseModel):
    model: str
    gpu: str
    context: int
    kv_cache_type: str
    slots: int
    weights_gb: float
    kv_cache_gb: float
    overhead_gb: float
    total_gb: float
    stated: bool
    """The total is the config's `vram_gb`."""
    available_gb: float
    fits: bool
    largest_context: int


async def fit_of(config: Config, name: str, gpu: str | None, context: int | None) -> Fit:
    model = config.models.get(name) or _like_its_neighbours(config, name, gpu)
    if model.models_dir:
        raise SetupError(
            f'Shunter fits model "{name}" to its GPU itself. See `shunter model list`.'
        )
    if model.ollama_base is None:
        raise SetupError(f'Model "{name}" is not Ollama\'s, so its server fixes what it takes.')
    gpu = gpu or (model.gpu if model.gpu in config.gpus else next(iter(config.gpus), None))
    if gpu is None:
        raise SetupError("No GPU is configured. Add a [gpus.NAME] table.")
    if gpu not in config.gpus:
        raise SetupError(f'There is no GPU "{gpu}". {suggest(gpu, config.gpus)}')
    changes = {"gpu": gpu} | ({"context": context, "vram_gb": None} if context else {})
    model, served = model.model_copy(update=changes), model.served_name
    try:
        async with aclosing(OllamaServer(str(model.ollama_base), model.api_key)) as server:
            shape = (await server.shapes({served})).get(served)
    except Fault as fault:
        raise SetupError(fault.failure.message) from None
    if shape is None:
        raise SetupError(f'Ollama has no model "{served}". Run `ollama pull {served}`.')

    device = next(device for device in devices(config) if device.name == gpu)
    if device.vram_gb is None:
        raise SetupError(device.not_here)
    room = device.room
    estimate = Estimate.of(
        shape, model, model.context or shape.num_ctx or usual_context(device.vram_gb)
    )
    sizes = {"weights": estimate.weights, "kv_cache": estimate.cache, "overhead": estimate.overhead}
    sizes |= {"total": round(estimate.total), "available": round(room)}
    return Fit(
        model=name,
        gpu=gpu,
        context=estimate.context or 0,
        kv_cache_type=model.kv_cache_type,
        slots=estimate.slots,
        **{f"{part}_gb": round(size / GB, 2) for part, size in sizes.items()},
        stated=estimate.stated is not None,
        fits=estimate.total <= room,
        largest_context=estimate.largest_context(room),
    )


def _like_its_neighbours(config: Config, name: str, gpu: str | None) -> ModelConfig:
    """A model that isn't in the config is taken to be on the same server as those that are."""
    if server := next(
        (
            each
            for each in config.servers.values()
            if gpu in (None, each.gpu) and each.kind == "ollama"
        ),
        None,
    ):
        return server.model(name)
    others = (m for m in config.models.values() if m.ollama_base and gpu in (None, m.gpu))
    shared = {"api_base", "api_key_env", "gpu", "kv_cache_type"}
    like = next((model.model_dump(include=shared) for model in others), {})
    return ModelConfig(id=OLLAMA + name, **like)
