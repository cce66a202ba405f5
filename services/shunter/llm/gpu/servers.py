"""Keeps a GPU's state true to its servers, and loads and unloads models on them."""

import time
from contextlib import suppress

import httpx2

from shunter.config.root import Config
from shunter.config.tiers import timeout_of

from ..faults import Fault, server_down
from .gauges import count_swap
from .memory import GB, Shape
from .ollama_server import LoadedModel, OllamaServer
from .placement import Device, Place, fixed_places, new_resident, swapped_places
from .state import Gpu, ResidentModel

_PROBE_SECONDS = 5


class Servers:
    def __init__(self, config: Config, device: Device, gpu: Gpu) -> None:
        self.places: dict[str, Place | Fault] = dict(fixed_places(device))
        """Each model's place, or why it has none. It is missing until its server has answered."""
        self.down: dict[str | None, Fault] = {}
        self.place_of: dict[ResidentModel, Place] = {}
        self._config = config
        self._device = device
        self._gpu = gpu
        self._ollamas = {
            model.ollama_base: OllamaServer(model.ollama_base, model.api_key)
            for model in device.models.values()
            if model.swappable and model.ollama_base
        } | {
            server.url: OllamaServer(server.url, server.api_key)
            for server in config.servers.values()
            if server.gpu == device.name
        }
        self._shapes: dict[str, dict[str, Shape]] = {url: {} for url in self._ollamas}
        self._adopt(*self.places.values())

    @property
    def urls(self) -> set[str]:
        return {*self._ollamas, *(m.server for m in self._device.models.values() if m.server)}

    def loaded_as(self, model: str) -> ResidentModel | None:
        """The resident that has this model in memory, whoever has loaded it."""
        own, served_as = self.places.get(model), self._device.models[model].served_as
        for resident, place in self.place_of.items():
            same = place is own or (place.server, place.served_name) == served_as
            if same and resident.phase != "unloaded":
                return resident
        return None

    async def close(self) -> None:
        for server in self._ollamas.values():
            await server.aclose()

    async def look(self, url: str) -> None:
        """Find out whether the server is up, and what it has loaded."""
        try:
            if url in self._ollamas:
                await self._describe(url)
                await self._count(url)
            elif url in self.down:
                await _probe(url)
        except Fault:
            self.down[url] = server_down(url)
        else:
            self.down.pop(url, None)

    async def load(self, resident: ResidentModel) -> None:
        place = self.place_of[resident]
        assert place.server
        assert place.model
        assert place.context
        try:
            await self._count(place.server)
            if self._gpu.used <= self._gpu.capacity:  # Else another program has just taken room.
                seconds = timeout_of(self._config, resident.name)
                await self._ollamas[place.server].load(place.model, place.context, seconds)
                self._gpu.moved(resident, time.monotonic())
                count_swap(self._device, resident)
        finally:
            if resident.phase == "loading":
                self._gpu.found(resident, time.monotonic(), loaded=False)

    async def unload(self, resident: ResidentModel, for_tenant: ResidentModel) -> None:
        place = self.place_of[resident]
        assert place.server
        try:
            seconds = timeout_of(self._config, for_tenant.name)
            await self._ollamas[place.server].unload(place.served_name, seconds)
            self._gpu.moved(resident, time.monotonic())
            count_swap(self._device, resident)
        except Fault as fault:
            self._gpu.found(resident, time.monotonic(), loaded=not fault.server_is_down)
            raise

    async def _describe(self, url: str) -> None:
        shapes = self._shapes[url]
        models = {n: m for n, m in self._device.models.items() if m.ollama_base == url}
        if missing := {model.served_name for model in models.values()} - set(shapes):
            found = await self._ollamas[url].shapes(missing)
            shapes |= found
            for name, place in swapped_places(self._device, url, shapes).items():
                if not isinstance(self.places.get(name), Place):
                    self.places[name] = self._existing(place) or place
                    self._adopt(self.places[name])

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
        loaded_models = await self._ollamas[url].loaded_models()
        found = {place: each for each in loaded_models if (place := self._identify(url, each))}
        for resident, place in self.place_of.items():
            # The answer is out of date for a model that has moved since it was asked for.
            settled = resident.phase in ("loaded", "unloaded") and resident.since <= asked
            if place.server != url or resident.fixed or not settled:
                continue
            if loaded_model := found.get(place):
                self._measure(place, loaded_model)
            loaded = bool(loaded_model or self._gpu.runs_on(resident))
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
        self._adopt(
            foreign := Place(new_resident(name, loaded_model.in_vram, foreign=True), url, name)
        )
        return foreign

    def _measure(self, place: Place, loaded_model: LoadedModel) -> None:
        if place.model is None:
            size, place.context = loaded_model.in_vram, loaded_model.context
        else:
            # All of it counts: what has spilled into RAM should have the GPU next time.
            size = max(loaded_model.size, round((place.model.vram_gb or 0) * GB))
        if size:
            place.resident.size = int(min(size, self._device.room))
            place.measured = size in (loaded_model.size, loaded_model.in_vram)
        place.served_name = loaded_model.name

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
