"""Keeps a GPU's state true to its servers and its card, and loads and unloads models."""

import time
from contextlib import suppress

import httpx2

from shunter.config.root import Config
from shunter.config.tiers import LOCAL_TIMEOUT, timeout_of

from ..faults import OUT_OF_MEMORY, Fault, out_of_memory, refused, server_down
from . import cards
from .backends.base import Backend, LoadedModel
from .backends.llama_cpp import LlamaRouter
from .backends.ollama import OllamaServer
from .backends.program import Program
from .backends.vllm import Vllm
from .gauges import count_swap
from .measurements import Measurement, Measurements
from .memory import GB, Shape, gb
from .placement import Device, Place, fixed_places, new_resident, swapped_places
from .state import Gpu, ResidentModel

_PROBE_SECONDS = 5
_KINDS: dict[str, type[Backend]] = {"ollama": OllamaServer, "llama.cpp": LlamaRouter, "vllm": Vllm}
_MOST_UNREPORTED = 2 * GB
"""A server doesn't count its CUDA context. What a load seems to take beyond this is another's."""


def _backends(config: Config, device: Device) -> dict[str, Backend]:
    servers = (server for server in config.servers.values() if server.gpu == device.name)
    return {
        m.server: (Program if m.command else _KINDS[m.backend or "ollama"])(m.server, m.api_key)
        for m in device.models.values()
        if m.swappable and m.server
    } | {each.api_base: _KINDS[each.kind](each.api_base, each.api_key) for each in servers}


class Servers:
    def __init__(
        self, config: Config, device: Device, gpu: Gpu, measurements: Measurements
    ) -> None:
        self.places: dict[str, Place | Fault] = dict(fixed_places(device))
        """Each model's place, or why it has none. It is missing until its server has answered."""
        self.down: dict[str | None, Fault] = {}
        self.place_of: dict[ResidentModel, Place] = {}
        self.others: int | None = None
        """The memory that is held outside the queue, if the card can be read."""
        self._config = config
        self._device = device
        self._gpu = gpu
        self._measurements = measurements
        self._backends = _backends(config, device)
        self._shapes: dict[str, dict[str, Shape]] = {url: {} for url in self._backends}
        self._uncounted = set(self._backends)
        self._failed_loads: dict[ResidentModel, tuple[float, Fault]] = {}
        """Those that ran out of memory, with when to try again."""
        self._adopt(*self.places.values())

    @property
    def urls(self) -> set[str]:
        return {*self._backends, *(m.server for m in self._device.models.values() if m.server)}

    @property
    def known(self) -> bool:
        """Whether every server has been asked what it has loaded, so that memory can be planned."""
        return not self._uncounted

    def loaded_as(self, model: str) -> ResidentModel | None:
        """The resident that has this model in memory, whoever has loaded it."""
        own, served_as = self.places.get(model), self._device.models[model].served_as
        for resident, place in self.place_of.items():
            same = place is own or (place.server, place.served_name) == served_as
            if same and resident.phase != "unloaded":
                return resident
        return None

    def outage(self, model: str, now: float) -> Fault | None:
        """Why the model can't be served at the moment."""
        if down := self.down.get(self._device.models[model].server):
            return down
        place = self.places.get(model)
        if not (isinstance(place, Place) and place.estimate) or place.resident.phase != "unloaded":
            return None
        again_at, fault = self._failed_loads.get(place.resident, (0, None))
        if now < again_at:
            return fault
        spills = place.model and place.model.allow_spill
        if self.others and not spills and place.estimate.least > (room := self._room):
            return out_of_memory(
                f'Model "{model}" needs at least {gb(place.estimate.least)}, but other programs '
                f'hold {gb(self.others)} of GPU "{self._device.name}". {gb(max(room, 0))} is left.'
            )
        return None

    def restarts(self, url: str | None) -> bool:
        """Whether it is a program of the queue's own, which is started again if it dies."""
        return isinstance(self._backends.get(url or ""), Program)

    def too_large(self, size: int) -> Fault | None:
        """Why a lease can't have this much at the moment."""
        if self.others and size > self._room:
            return out_of_memory(
                f'Other programs hold {gb(self.others)} of GPU "{self._device.name}".'
            )
        return None

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.aclose()

    async def look(self, url: str) -> None:
        """Find out whether the server is up, and what it has loaded."""
        try:
            if url in self._backends:
                if url in self.down:
                    await self._backends[url].recover()
                await self._describe(url)
                await self._count(url)
            elif url in self.down:
                await _probe(url)
        except Fault as fault:
            misbehaves = fault.failure.code == "load_failed"
            self.down[url] = server_down(url, fault.failure.message if misbehaves else None)
        else:
            self.down.pop(url, None)
        self._uncounted.discard(url)
        self._resize()

    async def load(self, resident: ResidentModel) -> None:
        place = self.place_of[resident]
        assert place.server
        assert place.model
        try:
            await self._count(place.server)
            if self._gpu.used <= self._gpu.capacity:  # Else another program has just taken room.
                before, backend = cards.memory_of(self._device.cards), self._backends[place.server]
                await backend.load(
                    place.model, place.context, timeout_of(self._config, resident.name)
                )
                await self._measure(place, before)
                self._gpu.moved(resident, time.monotonic())
                count_swap(self._device, resident)
                taken = Measurement(
                    size=place.measured,
                    load_seconds=resident.load_time.mean,
                    token_seconds=resident.cold_rate.mean,
                )
                await self._measurements.put(place.key, taken)
        except Fault as fault:
            if fault.failure.code != OUT_OF_MEMORY:
                raise
            self._ran_out(place, fault)
        finally:
            if resident.phase == "loading":
                self._gpu.found(resident, time.monotonic(), loaded=False)
            self._resize()

    async def unload(self, resident: ResidentModel) -> None:
        place = self.place_of[resident]
        assert place.server
        try:
            seconds = timeout_of(self._config, resident.name) if place.model else LOCAL_TIMEOUT
            await self._backends[place.server].unload(place.served_name, seconds)
            self._gpu.moved(resident, time.monotonic())
            count_swap(self._device, resident)
        except Fault as fault:
            self._gpu.found(resident, time.monotonic(), loaded=not fault.server_is_down)
            raise
        finally:
            self._resize()

    @property
    def _room(self) -> float:
        return self._gpu.capacity - self._device.fixed

    def _ran_out(self, place: Place, fault: Fault) -> None:
        """Our own sums may be wrong, so it first gets the card to itself. After that it waits."""
        beside = (
            each for each in self._gpu.present if each is not place.resident and not each.fixed
        )
        if any(beside) and not place.alone:
            place.alone = True
        else:
            again_at = time.monotonic() + self._config.tuning.out_of_memory_retry
            self._failed_loads[place.resident] = again_at, fault

    def _resize(self) -> None:
        """Read the card, and fit each model's claim to the room that there is now."""
        gpu = self._gpu
        moving = any(resident.phase in ("loading", "unloading") for resident in gpu.residents)
        if self.known and not moving and (memory := cards.memory_of(self._device.cards)):
            self.others = max(memory.used - gpu.used, 0)
            gpu.capacity = max(min(self._device.capacity, memory.total - self.others), gpu.used)
        for resident, place in self.place_of.items():
            if resident.phase == "unloaded" and not resident.foreign:
                resident.size = int(max(min(place.wanted, self._room), 0))

    async def _describe(self, url: str) -> None:
        # The device may gain a model meanwhile, about which the server has not been asked.
        models = {name: m for name, m in self._device.models.items() if m.server == url}
        shapes = self._shapes[url]
        if missing := {model.served_name for model in models.values()} - set(shapes):
            shapes |= await self._backends[url].shapes(missing)
        if not (missing or set(models) - set(self.places)):
            return
        for name, place in swapped_places(self._device, url, shapes).items():
            if name not in models:
                continue
            if isinstance(place, Place) and not self._existing(place):
                await self._recall(place)
            known = self.places.get(name)
            if known is None or (isinstance(known, Fault) and known.failure.code == "not_pulled"):
                self.places[name] = self._existing(place) or place
                self._adopt(self.places[name])

    async def _recall(self, place: Place) -> None:
        if earlier := await self._measurements.get(place.key):
            place.measured, place.resident.load_time.guess = earlier.size, earlier.load_seconds
            place.resident.cold_rate.guess = earlier.token_seconds
            place.resident.size = int(min(place.wanted, self._room))

    def _existing(self, new: Place | Fault) -> Place | None:
        return (
            None if isinstance(new, Fault) else self._own(new.server, new.weights_id, new.context)
        )

    def _own(self, url: str | None, weights_id: str | None, context: int | None) -> Place | None:
        for place in self.place_of.values():
            same = place.model and (place.server, place.weights_id) == (url, weights_id)
            if same and weights_id and context in (None, place.context):
                return place
        return None

    async def _count(self, url: str) -> None:
        asked = time.monotonic()
        loaded_models = await self._backends[url].loaded_models()
        found = {place: each for each in loaded_models if (place := self._identify(url, each))}
        for resident, place in self.place_of.items():
            # The answer is out of date for a model that has moved since it was asked for.
            settled = resident.phase in ("loaded", "unloaded") and resident.since <= asked
            if place.server != url or resident.fixed or not settled:
                continue
            if loaded_model := found.get(place):
                self._note(place, loaded_model)
            # A server may be loading it again for a call that runs.
            loaded = bool(loaded_model or (self._gpu.runs_on(resident) and not self.restarts(url)))
            if loaded != (resident.phase == "loaded"):
                self._gpu.found(resident, time.monotonic(), loaded=loaded)

    def _identify(self, url: str, loaded_model: LoadedModel) -> Place | None:
        """None for a model that the config has on another GPU of this server, or on the CPU."""
        name = loaded_model.name
        if shape := self._shapes[url].get(name):
            if own := self._own(url, shape.weights_id, loaded_model.context):
                return own
        elif any(m.gpu and m.served_as == (url, name) for m in self._config.models.values()):
            return None
        for place in self.place_of.values():
            if place.resident.foreign and (place.server, place.served_name) == (url, name):
                return place
        size = int(loaded_model.in_vram or self._room)
        self._adopt(foreign := Place(new_resident(name, size, foreign=True), url, name))
        return foreign

    def _note(self, place: Place, loaded_model: LoadedModel) -> None:
        """What its server says of a model that is loaded."""
        place.served_name = loaded_model.name
        if place.model is None:
            place.measured, place.context = loaded_model.in_vram, loaded_model.context
        elif loaded_model.size:
            # All of it counts: what has spilled into RAM should have the GPU next time.
            place.measured = max(loaded_model.size, place.measured or 0)
        if place.measured:
            place.resident.size = int(min(place.measured, self._device.room))

    async def _measure(self, place: Place, before: cards.Memory | None) -> None:
        """What a load has just taken: by the card, and by its server."""
        assert place.server
        assert place.estimate
        listed = await self._backends[place.server].loaded_models()
        own = next((each for each in listed if self._identify(place.server, each) is place), None)
        reported, after = own and own.size, cards.memory_of(self._device.cards)
        grown = max(after.used - before.used, 0) if before and after else 0
        size = max(reported, min(grown, reported + _MOST_UNREPORTED)) if reported else grown
        if size and not reported:  # A program may take the rest only when it is first called.
            size = max(size, place.estimate.stated or 0)
        if size:
            place.measured, place.alone = size, False
            place.resident.size = int(min(size, self._room))
        room, spills = self._device.room, place.model and place.model.allow_spill
        if reported and min(reported, place.estimate.total) > room and not spills:
            for name in [name for name, each in self.places.items() if each is place]:
                reason = place.estimate.refusal(name, self._device.name, room, reported)
                self.places[name] = refused("does_not_fit", reason)

    def _adopt(self, *places: Place | Fault) -> None:
        for place in places:
            if isinstance(place, Place) and place.resident not in self.place_of:
                self.place_of[place.resident] = place
                self._gpu.residents.append(place.resident)


async def _probe(url: str) -> None:
    """Any answer will do, except llama.cpp's 503 while it loads its model."""
    with suppress(httpx2.HTTPError):
        async with httpx2.AsyncClient(timeout=_PROBE_SECONDS) as http:
            if (await http.get(f"{url.rstrip('/')}/models")).status_code != 503:
                return
    raise server_down(url)
