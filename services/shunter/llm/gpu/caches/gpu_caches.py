"""The saved slots of all of a GPU's models: when they are written, and when they must go."""

import asyncio
import math
import time
from contextlib import suppress

import structlog
from nats import errors
from nats.aio.client import Client

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.queries import Unavailable
from shunter.config.models import ModelConfig
from shunter.config.root import Config
from shunter_schemas import ForgetCaches, Model
from shunter_schemas.settings import seconds_in

from ...providers.server import HttpServer
from ..placement import Device
from ..residents import ResidentModel
from .folder import SavedSlot, SlotFolder, slots_path
from .model_cache import ModelCache
from .slot_client import SlotClient

_ANSWER_SECONDS = 6

logger = structlog.get_logger()


def subject(device: Device) -> str:
    return f"shunter.command.gpu-caches.{device.key}"


async def forward(nc: Client, config: Config, devices: list[Device], asked: ForgetCaches) -> Model:
    """Pass a deletion on to the replica that runs each GPU's queue, as only that sees its files."""
    for device in devices:
        if config.saving_slots(device.name):
            try:
                await nc.request(subject(device), asked.model_dump_json().encode(), _ANSWER_SECONDS)
            except errors.Error:
                raise Unavailable(f'The queue of GPU "{device.name}" did not answer.') from None
    return Model()


class GpuCaches:
    def __init__(self, config: Config, device: Device) -> None:
        self._config = config
        paths = map(slots_path, config.saving_slots(device.name))
        self._folders = {path: SlotFolder(path) for path in paths}
        self._models: dict[ResidentModel, ModelCache] = {}
        for path in self._folders:  # llama.cpp doesn't start without it.
            with suppress(OSError):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def problems(self) -> list[str]:
        return [cache.problem for cache in self._models.values() if cache.problem]

    def of(self, resident: ResidentModel, model: ModelConfig, server: HttpServer) -> ModelCache:
        if resident not in self._models:
            client, folder = SlotClient(server, model.served_name), self._folders[slots_path(model)]
            self._models[resident] = ModelCache(resident, model, client, folder)
        return self._models[resident]

    async def save_idle(self, idle_seconds: float = 0) -> None:
        for cache in list(self._models.values()):
            await cache.save_idle(idle_seconds)

    async def forget(self, command: ForgetCaches) -> None:
        """Delete the files that hold a scope's text, or any text of a client."""
        for cache in list(self._models.values()):
            await cache.forget(command.client, command.scope)
        for folder in self._folders.values():
            folder.remove_all(
                lambda saved: (
                    saved.client == command.client and command.scope in (None, *saved.scopes)
                )
            )
            folder.remove_leftovers(older_than=0)

    async def run(self) -> None:
        """Save idle slots, as a server may sleep or die without a word, and delete old files."""
        tuning, swept_at = self._config.tuning, -math.inf
        while self._folders and not stopping():
            await self.save_idle(tuning.slot_idle_save)
            if time.monotonic() >= swept_at + tuning.retention_sweep:
                swept_at = time.monotonic()
                self._sweep()
            await asyncio.sleep(tuning.slot_idle_save / 5)

    def _sweep(self) -> None:
        for folder in self._folders.values():
            try:
                folder.remove_all(self._has_expired)
                folder.remove_leftovers()
            except OSError as error:
                logger.warning("gpu.cache", error=str(error))

    def _has_expired(self, saved: SavedSlot) -> bool:
        kept = self._config.archive_retention
        is_outside = any(scope.startswith(subjects.CALL_PREFIX) for scope in saved.scopes)
        durations = (kept.calls, kept.call_text) if is_outside else (kept.tasks,)
        seconds = min((seconds_in(each) for each in durations if each), default=math.inf)
        return saved.called_at + seconds <= time.time()
