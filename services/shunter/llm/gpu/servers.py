"""Keeps a GPU's state true to its servers, and loads and unloads models on them."""

import time
from contextlib import suppress

import httpx

from shunter.runtime.config import Config
from shunter.runtime.tiers import timeout_of

from ..faults import Fault, server_down
from .gauges import count_swap
from .memory import GB, Shape
from .ollama_server import OllamaServer, Resident
from .places import Device, Place, fixed_places, new_tenant, swapped_places
from .state import Gpu, Tenant

_PROBE_SECONDS = 5


class Servers:
    def __init__(self, config: Config, device: Device, gpu: Gpu) -> None:
        self.places: dict[str, Place | Fault] = dict(fixed_places(device))
        """Each model's place, or why it has none. It is missing until its server has answered."""
        self.down: dict[str | None, Fault] = {}
        self.place_of: dict[Tenant, Place] = {}
        self._config = config
        self._device = device
        self._gpu = gpu
        self._ollamas = {
            model.ollama_base: OllamaServer(model.ollama_base, model.api_key)
            for model in device.models.values()
            if model.swappable and model.ollama_base
        }
        self._shapes: dict[str, dict[str, Shape]] = {url: {} for url in self._ollamas}
        self._adopt(*self.places.values())

    @property
    def urls(self) -> set[str]:
        return {model.server for model in self._device.models.values() if model.server}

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

    async def load(self, tenant: Tenant) -> None:
        place = self.place_of[tenant]
        assert place.server
        assert place.model
        assert place.context
        try:
            await self._count(place.server)
            if self._gpu.used <= self._gpu.capacity:  # Else another program has just taken room.
                seconds = timeout_of(self._config, tenant.name)
                await self._ollamas[place.server].load(place.model, place.context, seconds)
                self._gpu.moved(tenant, time.monotonic())
                count_swap(self._device, tenant)
        finally:
            if tenant.phase == "loading":
                self._gpu.found(tenant, time.monotonic(), loaded=False)

    async def unload(self, tenant: Tenant, for_tenant: Tenant) -> None:
        place = self.place_of[tenant]
        assert place.server
        try:
            seconds = timeout_of(self._config, for_tenant.name)
            await self._ollamas[place.server].unload(place.served_name, seconds)
            self._gpu.moved(tenant, time.monotonic())
            count_swap(self._device, tenant)
        except Fault as fault:
            self._gpu.found(tenant, time.monotonic(), loaded=not fault.server_is_down)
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
        residents = await self._ollamas[url].residents()
        found = {place: each for each in residents if (place := self._identify(url, each))}
        for tenant, place in self.place_of.items():
            # The answer is out of date for a model that has moved since it was asked for.
            settled = tenant.phase in ("loaded", "unloaded") and tenant.since <= asked
            if place.server != url or tenant.fixed or not settled:
                continue
            if resident := found.get(place):
                self._measure(place, resident)
            loaded = bool(resident or self._gpu.runs_on(tenant))
            if loaded != (tenant.phase == "loaded"):
                self._gpu.found(tenant, time.monotonic(), loaded=loaded)

    def _identify(self, url: str, resident: Resident) -> Place | None:
        """None for a model that the config has on another GPU of this server, or on the CPU."""
        name = resident.name
        if shape := self._shapes[url].get(name):
            if own := self._own(url, shape.weights_id, resident.context):
                return own
        elif any(m.gpu and m.served_as == (url, name) for m in self._config.models.values()):
            return None
        for place in self.place_of.values():
            if place.tenant.foreign and (place.server, place.served_name) == (url, name):
                return place
        self._adopt(foreign := Place(new_tenant(name, resident.in_vram, foreign=True), url, name))
        return foreign

    def _measure(self, place: Place, resident: Resident) -> None:
        if place.model is None:
            size, place.context = resident.in_vram, resident.context
        else:
            # All of it counts: what has spilled into RAM should have the GPU next time.
            size = max(resident.size, round((place.model.vram_gb or 0) * GB))
        if size:
            place.tenant.size = int(min(size, self._device.room))
            place.measured = size in (resident.size, resident.in_vram)
        place.served_name = resident.name

    def _adopt(self, *places: Place | Fault) -> None:
        for place in places:
            if isinstance(place, Place) and place.tenant not in self.place_of:
                self.place_of[place.tenant] = place
                self._gpu.tenants.append(place.tenant)


async def _probe(url: str) -> None:
    """Any answer will do, except llama.cpp's 503 while it loads its model."""
    with suppress(httpx.HTTPError):
        async with httpx.AsyncClient(timeout=_PROBE_SECONDS) as http:
            if (await http.get(f"{url.rstrip('/')}/models")).status_code != 503:
                return
    raise server_down(url)
