"""Places each configured model in a queue, as a resident model."""

import hashlib
import math
import re
import shutil
import socket
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import filterfalse
from urllib.parse import urlsplit

from shunter.base.digests import digest
from shunter.config.models import CPU, GpuConfig, ModelConfig
from shunter.config.root import Config
from shunter_schemas import Priority

from ..faults import Fault, refused
from . import cards
from .backends.program import argv_of
from .memory import GB, Estimate, Shape
from .state import ResidentModel, Typical

QUEUE_PREFIX = "gpu-"
_GUESSED_BYTES_A_SECOND = GB


@dataclass(frozen=True)
class Device:
    """A GPU and its models. A model with slots and no GPU is a device of its own."""

    name: str
    key: str
    """Its name in subjects."""
    vram_gb: float | None
    max_wait: Mapping[Priority, float]
    models: dict[str, ModelConfig] = field(default_factory=dict)
    cards: tuple[int, ...] = ()
    """Set if this machine has the GPU, and can read its memory."""
    not_here: str | None = None
    """Why no replica on this machine may run its queue."""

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


@dataclass(eq=False)
class Place:
    """A resident model, with what its server must be told."""

    resident: ResidentModel
    server: str | None
    served_name: str
    model: ModelConfig | None = None
    """None if another program loaded it."""
    estimate: Estimate | None = None
    context: int | None = None
    measured: int | None = None
    """What a load really took."""
    alone: bool = False
    """A load beside other models has run out of memory."""

    @property
    def weights_id(self) -> str | None:
        return self.estimate.shape.weights_id if self.estimate else None

    @property
    def wanted(self) -> float:
        """The memory to clear for it: as measured, or else as stated, or else as estimated."""
        return (
            math.inf
            if self.alone
            else self.measured or (self.estimate.total if self.estimate else math.inf)
        )

    @property
    def key(self) -> str:
        """Stands for all that its measurement depends on."""
        assert self.model
        own = self.model.model_dump(include={"gpu", "slots", "kv_cache_type", "command"})
        return digest(
            own, None if self.model.command else self.server, self.weights_id, self.context
        )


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
    urls = [*(m.server for m in models), *(s.url for s in config.servers.values() if s.gpu == name)]
    on_host = gpu.host == socket.gethostname()
    # The cards here are its own only if the config says so, or all its servers are here too.
    said_so = on_host or gpu.cards or gpu.vram_gb is None
    here = (on_host or not gpu.host) and (said_so or all(map(is_loopback, filter(None, urls))))
    own = gpu.cards or (cards.all_cards() if len(config.gpus) == 1 else ())
    memory = cards.memory_of(own) if here and cards.all_cards() else None
    programs = (argv_of(model)[0] for model in models if model.command)
    if gpu.host and not on_host:
        not_here = f'GPU "{name}" is on the host {gpu.host}. Run an llm worker there.'
    elif not (memory or gpu.vram_gb):
        not_here = f"No NVIDIA card can be read on this machine. Set gpus.{name}.vram_gb."
    elif not on_host and (missing := next(filterfalse(shutil.which, programs), None)):
        not_here = f'GPU "{name}" needs the program {missing}, which is not on this machine.'
    else:
        not_here = None
    size = gpu.vram_gb or (memory and round(memory.total / GB, 2))
    return Device(name, name, size, gpu.max_wait, {}, own if memory else (), not_here)


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def fixed_places(device: Device) -> dict[str, Place]:
    """The place of each model that is always loaded, as far as Shunter is concerned."""
    places: dict[object, Place] = {}
    fixed = {name: model for name, model in device.models.items() if not model.swappable}
    for name, model in sorted(fixed.items(), key=lambda item: -(item[1].context or 0)):
        size = round((model.vram_gb or 0) * GB)
        resident = ResidentModel(name, size, model.slots or 1, fixed=True, phase="loaded")
        place = Place(resident, model.server, model.served_name, model, context=model.context)
        places.setdefault(model.served_as, place)
    return {name: places[model.served_as] for name, model in fixed.items()}


def swapped_places(
    device: Device, server: str, shapes: Mapping[str, Shape]
) -> dict[str, Place | Fault]:
    """The place of each model on one server, or why it has none.

    Entries with the same weights share one load, at the largest of their contexts that fits: any
    change of context would load the weights again.
    """
    places: dict[str, Place | Fault] = {}
    alike: dict[object, list[tuple[Estimate, str]]] = defaultdict(list)
    for name, model in device.models.items():
        if model.server != server or not model.swappable:
            continue
        if (shape := shapes.get(model.served_name)) is None:
            places[name] = refused("not_pulled", _missing(name, model))
        elif (estimate := Estimate.of(shape, model)).least <= device.room or model.allow_spill:
            too_large = estimate.total > device.room
            alike[shape.weights_id, too_large and estimate.context].append((estimate, name))
        else:
            places[name] = refused("does_not_fit", estimate.refusal(name, device.name, device.room))

    for entries in alike.values():
        estimate, name = max(entries, key=lambda entry: (entry[0].context or 0, entry[0].total))
        model = device.models[name]
        resident = new_resident(name, int(min(estimate.total, device.room)), slots=model.slots or 1)
        place = Place(resident, server, model.served_name, model, estimate, estimate.context)
        places |= {name: place for _, name in entries}
    return places


def _missing(name: str, model: ModelConfig) -> str:
    served = model.served_name
    if not model.ollama_base:
        return f'Its server has no model "{served}". Correct models.{name}.id.'
    return (
        f'Ollama has no model "{served}". Run `ollama pull {served}`, or correct models.{name}.id.'
    )


def new_resident(name: str, size: int, *, slots: int = 1, foreign: bool = False) -> ResidentModel:
    guess = Typical(1 + size / _GUESSED_BYTES_A_SECOND)
    return ResidentModel(name, size, slots, foreign=foreign, load_time=guess)
