"""Matches calls to the loads that can serve them, and a server's loads to those of the queue."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from shunter.base.digests import digest
from shunter.config.models import ModelConfig, seconds_of
from shunter.config.programs import ProgramModel

from .backends.base import LoadedModel
from .backends.command import chooses_its_cards
from .memory import GB, Estimate, Shape, usual_context
from .placement import Device
from .residents import ResidentModel, Typical
from .state import Gpu

_GUESSED_BYTES_A_SECOND = GB
_MOST_SPARE = 32
"""The most unused instances that are kept. Some programs ask for a new context at each call."""


@dataclass(frozen=True)
class LoadRequest:
    """How a call needs Ollama to load its model. Other servers load a model in one way."""

    num_ctx: int | None = None
    """The context that the call asks for. None leaves it to the Modelfile and the server."""
    options: tuple[tuple[str, int | bool], ...] = ()
    """The call's other load options, and `shift`."""
    enough: int | None = None
    """The least context of a load that can serve a task's call."""
    exact: bool = False
    """Whether the call can't be sent with a `num_ctx`, so that only its own load can serve it."""


@dataclass(eq=False)
class Instance:
    """A model's weights with one set of load options, and what is known of loading them."""

    resident: ResidentModel
    shape: Shape
    served_name: str
    model: ModelConfig | None = None
    """The config's entry for the model, or None until the queue has a use for it."""
    num_ctx: int | None = None
    """The context that the load asks for, or None if its server chooses."""
    options: Mapping[str, int | bool] = field(default_factory=dict)
    context: int | None = None
    """The context that the load has, or None until its server has shown its choice."""
    estimate: Estimate | None = None
    measured: int | None = None
    """What a load really took."""
    recalled: bool = False
    """Whether earlier measurements have been looked up."""
    is_busy: bool = False
    """Whether a program was at work when it was last asked."""
    alone: bool = False
    """A load beside other models has run out of memory."""
    kept: list[frozenset[ResidentModel]] = field(default_factory=list)
    """The sets of models that its server has kept loaded when it loaded this one."""

    @property
    def wanted(self) -> float:
        """The memory to clear for it: as measured, or else as stated, or else as estimated."""
        if self.options.get("num_gpu") == 0:
            return 0
        if self.alone:
            return math.inf
        return self.measured or (self.estimate.total if self.estimate else math.inf)

    @property
    def key(self) -> str:
        """Stands for all that its measurement depends on."""
        assert self.model
        own = self.model.model_dump(include={"gpu", "slots", "kv_cache_type", "command"})
        server = None if self.model.command else self.resident.server
        context = self.num_ctx and self.shape.context_for(self.num_ctx)
        return digest(own, server, self.shape.weights_id, context, *sorted(self.options.items()))

    def is_like(self, shape: Shape, options: Mapping[str, int | bool]) -> bool:
        """Whether this load has these weights and options, whatever its context."""
        same = (self.shape.weights_id, self.shape.adapters) == (shape.weights_id, shape.adapters)
        return same and self.options == options

    def num_ctx_for(self, shape: Shape, asked: int | None) -> int | None:
        """What a call for a name of this shape must say, so as not to cause another load."""
        if self.num_ctx is None:
            return self.context if shape.num_ctx else None
        return None if asked is None and self.num_ctx == shape.num_ctx else self.num_ctx


class Instances:
    def __init__(self, device: Device, gpu: Gpu) -> None:
        self.shapes: dict[tuple[str | None, str], Shape] = {}
        """Each model's shape by its server and served name, as the servers last told."""
        self.of: dict[ResidentModel, Instance] = {}
        self._device = device
        self._gpu = gpu
        self._usual: dict[str, Instance | None] = {}
        self._fixed: dict[object, Instance] = {}
        fixed = ((name, model) for name, model in device.models.items() if not model.swappable)
        for name, model in sorted(fixed, key=lambda item: -(item[1].context or 0)):
            if model.served_as not in self._fixed:
                self._fixed[model.served_as] = self._add_fixed(name, model)

    def on(self, server: str | None) -> list[Instance]:
        """The instances that this server loads and unloads."""
        return [
            instance
            for resident, instance in self.of.items()
            if resident.server == server and not resident.fixed
        ]

    def present_as(self, served_as: tuple[str | None, str]) -> Instance | None:
        """The instance that has this model in memory, whoever has loaded it."""
        if fixed := self._fixed.get(served_as):
            return fixed
        shape = self.shapes.get(served_as)
        for instance in self.on(served_as[0]) if shape else ():
            same = shape and instance.shape.weights_id == shape.weights_id
            if same and instance.resident.phase != "unloaded":
                return instance
        return None

    def prepare(self, name: str) -> None:
        """Make the instance for this model's calls that ask for nothing of their own."""
        self._usual[name] = self.needed_by(name, LoadRequest(self._device.models[name].context))

    def usual_for(self, name: str) -> Instance | None:
        return self._fixed.get(self._device.models[name].served_as) or self._usual.get(name)

    def needed_by(self, name: str, request: LoadRequest) -> Instance | None:
        """The load that the call would cause by itself. None if its server lacks the model."""
        model = self._device.models[name]
        if not model.swappable:
            return self._fixed[model.served_as]
        if (shape := self.shapes.get(model.served_as)) is None:
            return None
        num_ctx = request.num_ctx if model.ollama_base else None
        if num_ctx and num_ctx == model.context:
            name, model = self._largest_entry(name, shape)
            num_ctx, shape = model.context, self.shapes[model.served_as]
        options = _effective(shape, dict(request.options))
        instance = self._instance(model.served_as, shape, num_ctx or shape.num_ctx, options)
        if instance.model is None or instance.resident.phase == "unloaded":
            self._assign(instance, name, model, shape)
        return instance

    def best_for(
        self, needed: Instance, request: LoadRequest, awaited: Collection[Instance]
    ) -> Instance:
        """A larger context serves the call too, if that is loaded or other calls await it."""
        least = request.enough or needed.context
        if least is None or request.exact or needed.resident.fixed:
            return needed
        least = needed.shape.context_for(least)
        able = [
            other
            for other in self.on(needed.resident.server)
            if other.is_like(needed.shape, needed.options)
            and (other in awaited or other.resident.phase in ("loading", "loaded"))
            and (other.context or 0) >= least
            and (other is needed or other.context == needed.context or not self.spills(other))
        ]
        best = max(able, key=_preference, default=needed)
        if best.model is None and needed.model:
            self._assign(best, needed.resident.name, needed.model, needed.shape)
        return best

    def spills(self, instance: Instance) -> bool:
        """Whether the instance takes more memory than the card has."""
        size = instance.measured or (instance.estimate.total if instance.estimate else 0)
        return size > self._device.room

    def identify(self, server: str, loaded: LoadedModel, shape: Shape) -> Instance:
        """The instance that a server's loaded model is. Of its load options, only one is told."""
        same = [each for each in self.on(server) if each.shape.weights_id == shape.weights_id]
        has_one_way = shape.weights is None  # Only Ollama lets a call choose load options.
        for instance in same:
            phase, unchanged = instance.resident.phase, instance.context in (None, loaded.context)
            if phase == "loading" or has_one_way or (phase != "unloaded" and unchanged):
                return instance
        options = _effective(shape, {})
        for instance in same:
            if instance.is_like(shape, options) and instance.context == loaded.context:
                return instance
        num_ctx = None if has_one_way else loaded.context
        if shape.num_ctx and shape.context_for(shape.num_ctx) == num_ctx:
            num_ctx = shape.num_ctx
        return self._instance((server, loaded.name), shape, num_ctx, options)

    def take_shapes(self, server: str, shapes: Mapping[str, Shape]) -> None:
        """A name may have new weights, or be gone."""
        self.shapes = {key: shape for key, shape in self.shapes.items() if key[0] != server}
        self.shapes |= {(server, name): shape for name, shape in shapes.items()}
        for instance in self.on(server):
            names = [n for n, s in shapes.items() if s.weights_id == instance.shape.weights_id]
            instance.resident.orphaned = not names
            if names and instance.served_name not in names:
                instance.served_name = names[0]

    def is_current(self, instance: Instance) -> bool:
        """Whether its name still stands for what it did when the instance was chosen."""
        return bool(instance.model and self.shapes.get(instance.model.served_as) == instance.shape)

    def _largest_entry(self, name: str, shape: Shape) -> tuple[str, ModelConfig]:
        """Entries with the same weights share one load, at the largest context that fits."""

        def fitting() -> Iterator[tuple[str, ModelConfig]]:
            for other, model in self._device.models.items():
                theirs = self.shapes.get(model.served_as)
                if not (theirs and model.server == own.server and model.context):
                    continue
                fits = Estimate.of(theirs, model, model.context).total <= self._device.room
                if fits and replace(theirs, num_ctx=shape.num_ctx) == shape:
                    yield other, model

        own = self._device.models[name]
        return max([(name, own), *fitting()], key=lambda entry: entry[1].context or 0)

    def _instance(
        self,
        served_as: tuple[str | None, str],
        shape: Shape,
        num_ctx: int | None,
        options: Mapping[str, int | bool],
    ) -> Instance:
        server, served_name = served_as
        context = num_ctx and shape.context_for(num_ctx)
        for instance in self.on(server):
            same_context = instance.context == context if instance.num_ctx else num_ctx is None
            if same_context and instance.is_like(shape, options):
                return instance
        self._forget_spare()
        resident = ResidentModel(
            served_name,
            0,
            foreign=True,
            server=server,
            weights=shape.weights_id,
            orphaned=served_as not in self.shapes,
            keeps_prompts=shape.keeps_prompts,
        )
        return self._add(Instance(resident, shape, served_name, None, num_ctx, options, context))

    def _assign(self, instance: Instance, name: str, model: ModelConfig, shape: Shape) -> None:
        """Have the instance loaded under this entry of the config from now on."""
        context = instance.context
        if context is None and model.ollama_base:
            context = self._likely_context(model.server)
        resident, estimate = instance.resident, Estimate.of(shape, model, context)
        if instance.model is None:
            size = estimate.least or self._device.room
            resident.load_time = Typical(1 + size / _GUESSED_BYTES_A_SECOND)
        if model.slots or shape.slots or model.ollama_base:  # Other servers tell theirs.
            resident.slots = estimate.slots
        resident.name, resident.foreign = name, False
        resident.program, resident.pinned = isinstance(model, ProgramModel), model.pinned
        if (kept := seconds_of(model.kept_for)) is not None and not model.ollama_base:
            resident.usual_keep_seconds = own_keep_seconds(model, kept)
        if (model.command or model.models_dir) and not chooses_its_cards(model):
            resident.placement = "one_card" if model.command else "any_cards"
        instance.model, instance.shape, instance.estimate = model, shape, estimate
        if resident.phase == "unloaded":
            instance.served_name = model.served_name

    def _likely_context(self, server: str | None) -> int:
        """What the server has chosen for another model, or else what is usual for such a card."""
        for other in self.on(server):
            chosen = other.context if other.num_ctx is None else None
            if chosen and chosen != other.shape.trained_context:
                return chosen
        return usual_context(self._device.vram_gb)

    def _add_fixed(self, name: str, model: ModelConfig) -> Instance:
        resident = ResidentModel(
            name,
            round((model.vram_gb or 0) * GB),
            model.slots or 1,
            fixed=True,
            server=model.server,
            keeps_prompts=True,
            phase="loaded",
        )
        shape = Shape(model.served_name)
        return self._add(
            Instance(
                resident, shape, model.served_name, model, context=model.context, recalled=True
            )
        )

    def _add(self, instance: Instance) -> Instance:
        self.of[instance.resident] = instance
        self._gpu.residents.append(instance.resident)
        return instance

    def _forget_spare(self) -> None:
        """The first instance of some weights stays, and takes over the others' count of loads."""
        first: dict[object, ResidentModel] = {}
        awaited, spare = {call.resident for call in self._gpu.waiting}, []
        awaited |= {instance.resident for instance in self._usual.values() if instance}
        for resident, instance in self.of.items():
            heir = first.setdefault((resident.server, resident.weights), resident)
            unused = resident.phase == "unloaded" and resident not in awaited and instance.recalled
            if unused and heir is not resident:
                spare.append((resident, heir))
        for resident, heir in spare[:-_MOST_SPARE]:
            heir.loads += resident.loads
            del self.of[resident]
            self._gpu.residents.remove(resident)


def own_keep_seconds(model: ModelConfig, seconds: float) -> float:
    """How long the queue keeps the model for a `keep_alive`. Ollama times all but 0 itself."""
    return math.inf if seconds < 0 or (seconds and model.ollama_base) else seconds


def _effective(shape: Shape, asked: Mapping[str, int | bool]) -> dict[str, int | bool]:
    """A call's options over its Modelfile's, without those that say what is usual anyway."""
    usual = {"num_gpu": -1, "num_thread": 0, "shift": shape.shifts}
    options = {**shape.load_options, **asked}
    if shape.shifts is None:
        options.pop("shift", None)
    return {name: value for name, value in options.items() if value != usual.get(name)}


def _preference(instance: Instance) -> tuple[int, bool]:
    return instance.context or 0, instance.resident.phase != "unloaded"
