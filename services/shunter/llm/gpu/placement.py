"""Places each configured model in the queue of a device."""

import hashlib
import math
import re
import shutil
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from urllib.parse import urlsplit

import psutil

from shunter.config.models import CPU, GpuConfig, ModelConfig
from shunter.config.programs import ProgramModel
from shunter.config.root import Config
from shunter_schemas import Priority

from . import cards
from .backends.command import argv_of
from .memory import GB

QUEUE_PREFIX = "gpu-"
_SHARE_OF_RAM = 0.7
"""What the models that Shunter runs itself may take of a machine that has no card."""


@dataclass(frozen=True)
class Device:
    """A GPU and its models. A model with slots and no GPU is a device of its own."""

    name: str
    key: str
    """The device's name in subjects."""
    vram_gb: float | None
    max_wait: Mapping[Priority, float]
    models: dict[str, ModelConfig] = field(default_factory=dict)
    cards: tuple[int, ...] = ()
    """The GPU's cards, if this machine has them and can read their memory."""
    not_here: str | None = None
    """Why no replica on this machine may run its queue."""
    is_ram: bool = False
    """Whether it stands for the machine's RAM, as no card was found or named."""
    named_cards: tuple[int, ...] = ()
    """The cards to start programs on: those that the config names, or else those that are read."""

    @property
    def programs(self) -> dict[str, ProgramModel]:
        return {name: each for name, each in self.models.items() if isinstance(each, ProgramModel)}

    def queue(self, priority: Priority) -> str:
        return f"{QUEUE_PREFIX}{self.key}-{priority}"

    @property
    def capacity(self) -> float:
        return self.vram_gb * GB if self.vram_gb else math.inf

    @property
    def fixed(self) -> int:
        """What the fixed residents take."""
        fixed = {m.served_as: m.vram_gb or 0 for m in self.models.values() if not m.swappable}
        return sum(round(size * GB) for size in fixed.values())

    @property
    def room(self) -> float:
        return self.capacity - self.fixed


def devices(config: Config) -> list[Device]:
    found: dict[object, Device] = {name: _gpu(config, name) for name in config.gpus}
    for name, model in config.models.items():
        if model.gpu in config.gpus:
            found[model.gpu].models[name] = model
        elif model.gpu == CPU or model.slots:
            # A model's name may hold anything, and no GPU's name starts with "_".
            digest = hashlib.sha256(name.encode()).hexdigest()[:8]
            key = f"_{re.sub('[^A-Za-z0-9]', '_', name)[:32]}_{digest}"
            own = Device(f"{model.gpu or 'server'}:{name}", key, None, GpuConfig().max_wait)
            found.setdefault(model.served_as, own).models[name] = model
    return list(found.values())


def _gpu(config: Config, name: str) -> Device:
    gpu, models = config.gpus[name], [m for m in config.models.values() if m.gpu == name]
    servers = [server for server in config.servers.values() if server.gpu == name]
    urls = [*(model.server for model in models), *(server.api_base for server in servers)]
    on_host = gpu.host == socket.gethostname()
    # The cards here are its own only if the config says so, or all its servers are here too.
    said_so = on_host or gpu.cards or gpu.vram_gb is None
    here = (on_host or not gpu.host) and (said_so or all(map(is_loopback, filter(None, urls))))
    own = gpu.cards or (cards.visible_cards() if len(config.gpus) == 1 else ())
    memory = cards.memory_of(own) if here else None
    total = memory.total if memory else None
    only_folders = bool(servers) and all(each.models_dir for each in servers)
    is_ram = bool(here) and only_folders and not (total or gpu.cards or gpu.vram_gb)
    if is_ram:
        total = round(psutil.virtual_memory().total * _SHARE_OF_RAM)
    programs = (argv_of(model)[0] for model in models if model.command)
    if gpu.host and not on_host:
        not_here = f'GPU "{name}" is on the host {gpu.host}. Run an llm worker there.'
    elif not (total or gpu.vram_gb):
        not_here = f"No card can be read on this machine. Set gpus.{name}.vram_gb."
    elif not on_host and (missing := next(filterfalse(shutil.which, programs), None)):
        not_here = f'GPU "{name}" needs the program {missing}, which is not on this machine.'
    else:
        not_here = None
    size = gpu.vram_gb or (total and round(total / GB, 2))
    read = own if memory else ()
    return Device(name, name, size, gpu.max_wait, {}, read, not_here, is_ram, gpu.cards or read)


def is_loopback(url: str) -> bool:
    return url.startswith("file:") or urlsplit(url).hostname in (
        "127.0.0.1",
        "localhost",
        "::1",
        "0.0.0.0",
    )
