"""Places each configured model in a queue, as a resident model."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from shunter.config.models import CPU, GpuConfig, ModelConfig
from shunter.config.root import Config
from shunter_schemas import Priority

from ..faults import Fault, refused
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

    def queue(self, priority: Priority) -> str:
        return f"{QUEUE_PREFIX}{self.key}-{priority}"

    @property
    def capacity(self) -> float:
        return self.vram_gb * GB if self.vram_gb else math.inf

    @property
    def room(self) -> float:
        """The memory that the fixed residents leave free."""
        fixed = {m.served_as: m.vram_gb or 0 for m in self.models.values() if not m.swappable}
        return self.capacity - sum(round(size * GB) for size in fixed.values())


@dataclass(eq=False)
class Place:
    """A resident model, with what its server must be told."""

    resident: ResidentModel
    server: str | None
    served_name: str
    model: ModelConfig | None = None
    """None if another program loaded it."""
    weights_id: str | None = None
    context: int | None = None
    measured: bool = False


def devices(config: Config) -> list[Device]:
    found: dict[object, Device] = {
        name: Device(name, name, card.vram_gb, card.max_wait) for name, card in config.gpus.items()
    }
    for name, model in config.models.items():
        if model.gpu in config.gpus:
            found[model.gpu].models[name] = model
        elif model.gpu == CPU or model.slots:
            # A model's name may hold anything, and no GPU's name starts with "_".
            digest = hashlib.sha256(name.encode()).hexdigest()[:8]
            key = f"_{re.sub('[^A-Za-z0-9]', '_', name)[:32]}_{digest}"
            own = Device(
                f"{model.gpu or 'server'}:{name}", key, None, GpuConfig(vram_gb=1).max_wait
            )
            found.setdefault(model.served_as, own).models[name] = model
    return list(found.values())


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
    """The place of each model on one Ollama, or why it has none.

    Entries with the same weights share one load, at the largest of their contexts that fits: any
    change of context would load the weights again.
    """
    places: dict[str, Place | Fault] = {}
    alike: dict[tuple[str, bool], list[tuple[Estimate, str]]] = defaultdict(list)
    for name, model in device.models.items():
        if model.ollama_base != server:
            continue
        if (shape := shapes.get(model.served_name)) is None:
            fix = f"Run `ollama pull {model.served_name}`, or correct models.{name}.id."
            places[name] = refused(
                "not_pulled", f'Ollama has no model "{model.served_name}". {fix}'
            )
        elif (estimate := Estimate.of(shape, model)).total <= device.room or model.allow_spill:
            alike[shape.weights_id, estimate.total > device.room].append((estimate, name))
        else:
            reason = estimate.refusal(name, device.name, device.room, shape)
            places[name] = refused("does_not_fit", reason)

    for (weights_id, _), entries in alike.items():
        estimate, name = max(entries, key=lambda entry: (entry[0].context, entry[0].total))
        model = device.models[name]
        resident = new_resident(name, int(min(estimate.total, device.room)), slots=model.slots or 1)
        place = Place(resident, server, model.served_name, model, weights_id, estimate.context)
        places |= {name: place for _, name in entries}
    return places


def new_resident(name: str, size: int, *, slots: int = 1, foreign: bool = False) -> ResidentModel:
    guess = Typical(1 + size / _GUESSED_BYTES_A_SECOND)
    return ResidentModel(name, size, slots, foreign=foreign, load_time=guess)
