"""The back end of each server that swaps a GPU's models."""

from shunter.config.programs import ProgramModel
from shunter.config.root import Config

from ..placement import Device
from .base import Backend
from .command import Command
from .llama_cpp import LlamaRouter
from .llama_folder import LlamaFolder
from .ollama import OllamaServer
from .program import Program
from .vllm import Vllm

_KINDS: dict[str, type[Backend]] = {"ollama": OllamaServer, "llama.cpp": LlamaRouter, "vllm": Vllm}


def backends_of(config: Config, device: Device) -> dict[str, Backend]:
    """The back ends of a device's servers, by their URLs."""
    backends: dict[str, Backend] = {}
    for server in config.servers.values():
        if server.gpu != device.name:
            continue
        if server.models_dir:
            backends[server.api_base] = LlamaFolder(server, device)
        else:
            backends[server.api_base] = _KINDS[server.kind](server.api_base, server.api_key)
    for model in device.models.values():
        if not (model.swappable and model.server) or model.server in backends:
            continue
        if isinstance(model, ProgramModel):
            backends[model.server] = Program(model)
        elif model.command:
            backends[model.server] = Command(model)
        else:
            backends[model.server] = _KINDS[model.backend or "ollama"](model.server, model.api_key)
    return backends
