"""Keeps a GPU's state true to its servers and its card, and loads and unloads models."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import httpx2

from shunter.base.cancellation import stop
from shunter.config.root import Config
from shunter.config.tiers import LOCAL_TIMEOUT, timeout_of

from ..faults import OUT_OF_MEMORY, Fault, out_of_memory, refused, server_down
from . import cards
from .backends.base import POLL_SECONDS, Backend, LoadedModel
from .backends.program import Program
from .card_shares import read_cards
from .gauges import count_swap
from .instances import Instance, Instances
from .measurements import Measurement, Measurements
from .memory import GB, Shape, gb
from .placement import Device
from .residents import NEVER, Eviction, ResidentModel
from .state import Gpu

_PROBE_SECONDS = 5
_EVICTION_SECONDS = 3600
"""How long an eviction is expected again. The server's free memory may have changed by then."""
_MOST_UNREPORTED = 2 * GB
"""A server doesn't count its CUDA context. What a load seems to take beyond this is another's."""


class Servers:
    def __init__(
        self,
        config: Config,
        device: Device,
        gpu: Gpu,
        backends: Mapping[str, Backend],
        measurements: Measurements,
    ) -> None:
        self.instances = Instances(device, gpu)
        self.down: dict[str | None, Fault] = {}
        self.others: int | None = None
        """The memory that is held outside the queue, if the card can be read."""
        self.described_at: dict[str | None, float] = dict.fromkeys(backends, NEVER)
        """The time at which each server was last asked which models it has."""
        self.never_found: set[str] = set()
        """The models that their servers have been asked for, and have never had."""
        self.once_found: set[str] = set()
        self._config = config
        self._device = device
        self._gpu = gpu
        self._backends = backends
        self._measurements = measurements
        self._uncounted = set(backends)
        self._failed_loads: dict[ResidentModel, tuple[float, Fault]] = {}
        """The models whose load ran out of memory, with the time to try again."""
        self._load_deadline: asyncio.Timeout | None = None

    @property
    def urls(self) -> set[str]:
        return {*self._backends, *(m.server for m in self._device.models.values() if m.server)}

    @property
    def known(self) -> bool:
        """Whether every server has been asked what it has loaded, so that memory can be planned."""
        return not self._uncounted

    def missing(self, name: str) -> Fault:
        """The refusal of a model that its server lacks."""
        model = self._device.models[name]
        served, fix = model.served_name, f"models.{name}.id"
        if model.ollama_base:
            message = (
                f'Ollama has no model "{served}". Run `ollama pull {served}`, or correct {fix}.'
            )
        elif model.models_dir:
            message = f'{model.models_dir} has no model "{served}". See `shunter model list`.'
        else:
            message = f'Its server has no model "{served}". Correct {fix}.'
        return refused("not_pulled", message)

    def refusal(self, name: str, instance: Instance) -> Fault | None:
        """The refusal of a model that doesn't fit the card, if its config forbids it to spill."""
        device, measured, estimate = self._device, instance.measured, instance.estimate
        if device.models[name].allow_spill or not (measured and estimate):
            return None
        if min(measured, estimate.total) <= device.room:
            return None
        return refused("does_not_fit", estimate.refusal(name, device.name, device.room, measured))

    def outage(self, instance: Instance, now: float, *, patient: bool) -> Fault | None:
        """Why it can't be loaded now. A `patient` call waits for memory, rather than spill."""
        resident = instance.resident
        if not (instance.model and instance.estimate) or resident.phase != "unloaded":
            return None
        again_at, fault = self._failed_loads.get(resident, (0, None))
        if now < again_at:
            return fault
        if not self.others or (instance.model.allow_spill and not patient):
            return None
        least = min(instance.measured or instance.estimate.least, instance.wanted)
        room = self._room + self._backends[str(resident.server)].kept_while_unloaded(least)
        if room < least <= self._device.room:
            return out_of_memory(
                f'Model "{resident.name}" needs at least {gb(least)}, but other programs hold '
                f'{gb(self.others)} of GPU "{self._device.name}". {gb(max(room, 0))} is left.'
            )
        return None

    def restarts(self, url: str | None) -> bool:
        """Whether the server is a program of the queue's own, which is started again if it dies."""
        backend = self._backends.get(url or "")
        return backend is not None and backend.restarts

    def too_large(self, size: int) -> Fault | None:
        """Why a lease can't have this much at the moment."""
        if self.others and size > self._room:
            return out_of_memory(
                f'Other programs hold {gb(self.others)} of GPU "{self._device.name}".'
            )
        return None

    async def look(self, url: str) -> None:
        """Find out whether the server is up, which models it has, and which are loaded."""
        try:
            if url in self._backends:
                if url in self.down:
                    await self._backends[url].recover()
                await self._count(url)
                await self._recall(url)
            elif url in self.down:
                await _probe(url)
        except Fault as fault:
            misbehaves = fault.failure.code == "load_failed"
            self.down[url] = server_down(url, fault.failure.message if misbehaves else None)
            for instance in self.instances.on(url):
                instance.is_busy &= not fault.server_is_down
                if instance.num_ctx is None:  # It may come back with another default.
                    instance.context = None
        else:
            self.down.pop(url, None)
        self._uncounted.discard(url)
        self._resize()

    async def load(self, resident: ResidentModel) -> None:
        instance, url = self.instances.of[resident], str(resident.server)
        try:
            before = await self._count(url)
            # Otherwise another program has just taken room, or has changed the model.
            has_room = self._gpu.used <= self._gpu.capacity or resident.lender
            if has_room and self.instances.is_current(instance):
                await self._load(instance, {i: m for i, m in before.items() if _is_loaded(i)})
        except Fault as fault:
            if fault.failure.code != OUT_OF_MEMORY:
                raise
            self._ran_out(instance, fault)
        finally:
            if resident.phase == "loading":
                self._gpu.found(resident, time.monotonic(), loaded=False)
            self._resize()

    def abandon_load(self) -> None:
        if self._load_deadline and not self._load_deadline.expired():
            self._load_deadline.reschedule(0)

    async def unload(self, resident: ResidentModel) -> None:
        instance = self.instances.of[resident]
        try:
            backend = self._backends[str(resident.server)]
            if isinstance(backend, Program) and backend.is_running and await backend.is_busy():
                instance.is_busy = True  # It has a job that has not come through the queue.
                self._gpu.found(resident, time.monotonic(), loaded=True)
                return
            await backend.unload(instance.served_name, self._timeout(instance))
            self._gpu.moved(resident, time.monotonic())
            count_swap(self._device, resident)
        except Fault as fault:
            self._gpu.found(resident, time.monotonic(), loaded=not fault.server_is_down)
            resident.lender, resident.keep_seconds = None, math.inf  # Not again at once.
            raise
        finally:
            self._resize()

    def where_to_start(self, name: str) -> tuple[tuple[int, ...], float]:
        """The cards and the time limit for a program that is started without a turn."""
        instance = self.instances.usual_for(name)
        if instance is None:
            return self._device.named_cards, timeout_of(self._config, name)
        return self._cards_for(instance.resident), self._timeout(instance)

    def note_idle(self, name: str) -> None:
        if instance := self.instances.usual_for(name):
            instance.is_busy = False

    def _cards_for(self, resident: ResidentModel) -> tuple[int, ...]:
        if resident.placement == "by_server" or not self._gpu.cards:
            return self._device.named_cards
        return resident.cards or self._gpu.cards_for(resident)

    @property
    def _room(self) -> float:
        return self._gpu.capacity - self._device.fixed

    def _timeout(self, instance: Instance) -> float:
        return timeout_of(self._config, instance.resident.name) if instance.model else LOCAL_TIMEOUT

    async def _load(self, instance: Instance, neighbours: dict[Instance, LoadedModel]) -> None:
        assert instance.model
        resident, url = instance.resident, str(instance.resident.server)
        backend, memory = self._backends[url], cards.memory_of(self._device.cards)
        options = dict(instance.options)
        if num_ctx := instance.num_ctx_for(instance.shape, None):
            options["num_ctx"] = num_ctx
        busy, own_cards = {call.resident for call in self._gpu.running}, self._cards_for(resident)
        try:
            async with self._pausing(instance, neighbours), asyncio.timeout(None) as deadline:
                self._load_deadline = deadline
                await backend.load(instance.model, options, own_cards, self._timeout(instance))
                self._load_deadline = None
                after = await self._count(url)
        except TimeoutError:
            return await backend.unload(instance.served_name, self._timeout(instance))
        finally:
            self._load_deadline = None
        gone = [
            other.resident
            for other, listed in neighbours.items()
            if other not in after and (other.resident in busy or not listed.has_expired)
        ]
        self._learn(instance, frozenset(other.resident for other in neighbours), gone)
        self._measure(instance, after.get(instance), memory)
        self._gpu.moved(resident, time.monotonic())
        count_swap(self._device, resident)
        taken = Measurement(
            size=instance.measured,
            load_seconds=resident.load_time.mean,
            token_seconds=resident.cold_rate.mean,
            context=instance.context,
        )
        return await self._measurements.put(instance.key, taken)

    @asynccontextmanager
    async def _pausing(
        self, instance: Instance, neighbours: dict[Instance, LoadedModel]
    ) -> AsyncIterator[None]:
        """The first time that a model is loaded beside these, their calls wait for a moment.

        A server evicts a model as soon as it is idle. A call that came next would have it loaded
        again, behind the queue's back.
        """

        async def idle(*residents: ResidentModel) -> None:
            while any(map(self._gpu.runs_on, residents)):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

        async def resume_if_kept(resident: ResidentModel) -> None:
            await idle(resident)
            await asyncio.sleep(self._config.tuning.eviction_wait)
            with suppress(Fault):
                await self._count(str(resident.server))
            resident.paused = False

        residents = {other.resident for other in neighbours}
        if any(residents <= kept for kept in instance.kept):
            residents = set()
        for resident in residents:
            resident.paused = True
        resuming: list[asyncio.Task[None]] = []
        try:
            # A call that has just started must reach the server before the load does.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._config.tuning.eviction_wait):
                    await idle(*residents)
            resuming += (asyncio.create_task(resume_if_kept(resident)) for resident in residents)
            yield
        finally:
            for resident in residents:
                resident.paused = False
            await stop(*resuming)

    def _learn(
        self, instance: Instance, loaded: frozenset[ResidentModel], gone: list[ResidentModel]
    ) -> None:
        """Note what a load has evicted, so that next time the queue unloads that itself."""
        resident, now = instance.resident, time.monotonic()
        resident.evictions = [each for each in resident.evictions if now < each.until]
        resident.evictions += (Eviction(each, loaded, now + _EVICTION_SECONDS) for each in gone)
        for victim in gone:
            self._gpu.found(victim, now, loaded=False)
        if gone:
            instance.kept = [kept for kept in instance.kept if not loaded <= kept]
        elif not any(loaded <= kept for kept in instance.kept):
            instance.kept.append(loaded)

    def _ran_out(self, instance: Instance, fault: Fault) -> None:
        """Our own sums may be wrong, so it first gets the card to itself. After that it waits."""
        beside = (t for t in self._gpu.present if t is not instance.resident and not t.fixed)
        if any(beside) and not instance.alone:
            instance.alone = True
        else:
            again_at = time.monotonic() + self._config.tuning.out_of_memory_retry
            self._failed_loads[instance.resident] = again_at, fault

    def _resize(self) -> None:
        """Read the card, and fit each model's claim to the room that there is now."""
        gpu = self._gpu
        moving = any(resident.phase in ("loading", "unloading") for resident in gpu.residents)
        if self.known and not moving and (memory := cards.memory_of(self._device.cards)):
            self.others = max(memory.used - gpu.used, 0)
            gpu.capacity = max(min(self._device.capacity, memory.total - self.others), gpu.used)
            if len(self._device.cards) > 1:
                for resident, instance in self.instances.of.items():
                    if resident.placement != "by_server":
                        backend = self._backends[str(resident.server)]
                        resident.cards = backend.cards_of(instance.served_name)
                read_cards(gpu, self._device.cards)
        for resident, instance in self.instances.of.items():
            if resident.phase == "unloaded" and instance.model:
                resident.size = int(max(min(instance.wanted, self._room), 0))

    async def _count(self, url: str) -> dict[Instance, LoadedModel]:
        """Bring the state up to what the server says. Gives what it has loaded."""
        asked, backend = time.monotonic(), self._backends[url]
        # The device may gain a model meanwhile, about which the server has not been asked.
        models = {n: m for n, m in self._device.models.items() if m.server == url and m.swappable}
        own = {model.served_name for model in models.values()}
        listed = [
            m for m in await backend.loaded_models() if m.name in own or self._is_here(url, m)
        ]
        shapes = await backend.shapes(own | {each.name for each in listed})
        if asked > self.described_at[url]:
            self.described_at[url] = asked
            self.instances.take_shapes(url, shapes)
            self.once_found |= {
                name for name, model in models.items() if model.served_name in shapes
            }
            self.never_found = (self.never_found | set(models)) - self.once_found
        found = {}
        for each in listed:
            shape = each.shape or shapes.get(each.name) or Shape(each.name)
            found[self.instances.identify(url, each, shape)] = each
        instances = self.instances.on(url)
        loading = any(instance.resident.phase == "loading" for instance in instances)
        for instance in instances:
            resident = instance.resident
            # The answer is out of date for a model that has moved since it was asked for.
            settled = resident.phase in ("loaded", "unloaded") and resident.since <= asked
            if not settled or (loading and resident.orphaned):
                continue
            instance.is_busy = instance in found and found[instance].is_busy
            if instance in found:
                self._note(instance, found[instance])
            # A server may be loading it again for a call that runs.
            in_use = self._gpu.runs_on(resident) and not self.restarts(url)
            if (loaded := instance in found or bool(in_use)) != _is_loaded(instance):
                self._gpu.found(resident, time.monotonic(), loaded=loaded)
                if instance in found and found[instance].is_presumed:
                    resident.is_presumed = True
                    resident.keep_seconds = self._config.tuning.presumed_load
        return found

    def _is_here(self, url: str, loaded: LoadedModel) -> bool:
        """Whether a loaded model is on this GPU: the config has it on no other, nor on the CPU."""
        served_as = url, loaded.name
        return not any(m.gpu and m.served_as == served_as for m in self._config.models.values())

    async def _recall(self, url: str) -> None:
        for name, model in list(self._device.models.items()):
            if model.server == url:
                self.instances.prepare(name)
        for instance in self.instances.on(url):
            if instance.recalled or instance.model is None:
                continue
            if earlier := await self._measurements.get(instance.key):
                instance.measured = instance.measured or earlier.size
                instance.context = instance.context or earlier.context
                instance.resident.load_time.guess = earlier.load_seconds
                instance.resident.cold_rate.guess = earlier.token_seconds
            instance.recalled = True

    def _note(self, instance: Instance, loaded: LoadedModel) -> None:
        """What its server says of a model that is loaded."""
        instance.context = loaded.context or instance.context
        if loaded.slots and not (instance.model and instance.model.slots):
            instance.resident.slots = loaded.slots
        if instance.model is None:
            instance.measured = loaded.in_vram
        elif loaded.size:
            # All of it counts: what has spilled into RAM should have the GPU next time.
            instance.measured = max(loaded.size, instance.measured or 0)
        if instance.measured or not instance.resident.size:
            instance.resident.size = int(min(instance.wanted, self._device.room))

    def _measure(
        self, instance: Instance, loaded: LoadedModel | None, before: cards.Memory | None
    ) -> None:
        """What a load has just taken: by the card, and by its server."""
        assert instance.estimate
        reported, after = loaded and loaded.size, cards.memory_of(self._device.cards)
        grown = max(after.used - before.used, 0) if before and after else 0
        size = max(reported, min(grown, reported + _MOST_UNREPORTED)) if reported else grown
        if size and not reported:  # A program may take the rest only when it is first called.
            size = max(size, instance.estimate.stated or 0)
        if size:
            instance.measured, instance.alone = size, False
        if loaded:
            self._note(instance, loaded)
        instance.resident.size = int(min(instance.wanted, self._room))


def _is_loaded(instance: Instance) -> bool:
    return instance.resident.phase == "loaded"


async def _probe(url: str) -> None:
    """Any answer will do, except llama.cpp's 503 while it loads its model."""
    with suppress(httpx2.HTTPError):
        async with httpx2.AsyncClient(timeout=_PROBE_SECONDS) as http:
            if (await http.get(f"{url.rstrip('/')}/models")).status_code != 503:
                return
    raise server_down(url)
