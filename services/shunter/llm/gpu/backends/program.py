"""A program with routes of its own, such as ComfyUI. To load it is to let it take its memory."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from yarl import URL

from shunter.base.cancellation import stop
from shunter.config.models import ModelConfig
from shunter.config.programs import ProgramModel, ProgramRequest

from ...faults import Fault
from ..memory import GB, Shape
from .base import Backend, LoadedModel
from .command import Command, is_running

_SETTLING_SECONDS, _LONGEST_FREEING = 0.25, 30


class Program(Backend):
    def __init__(self, model: ProgramModel) -> None:
        super().__init__(model.root_url, None)
        self.restarts = model.command is not None
        self._model = model
        self._program = model.program
        self._command = Command(model) if model.command else None
        self._starting: asyncio.Task[None] | None = None
        self._holds_memory: bool | None = None
        """None until the queue has seen it work, or has freed it."""

    @property
    def is_running(self) -> bool:
        is_starting = self._starting is not None and not self._starting.done()
        return self._command is None or (is_running(self._model) and not is_starting)

    async def aclose(self) -> None:
        if self._starting:
            await stop(self._starting)
        if self._command:
            await self._command.aclose()
        await super().aclose()

    def forget_its_memory(self) -> None:
        """Another replica may have led the GPU meanwhile, and given the program a turn."""
        self._holds_memory = None

    def kept_while_unloaded(self, size: float) -> float:
        """A process that goes on running keeps its CUDA context."""
        return GB if self._program.free else 0

    def cards_of(self, name: str) -> tuple[int, ...]:
        return self._command.cards_of(name) if self._command else ()

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        return {name: Shape(name) for name in names}

    async def loaded_models(self) -> list[LoadedModel]:
        if not self.is_running:
            return []
        is_busy = await self.is_busy()
        if is_busy or not self._program.free:
            self._holds_memory = True
        if self._holds_memory is False:
            return []
        is_presumed = self._holds_memory is None
        return [LoadedModel(self._model.served_name, is_busy=is_busy, is_presumed=is_presumed)]

    async def is_busy(self) -> bool:
        if (busy := self._program.busy) is None:
            return False
        async with self._asking("say whether it is busy"):
            found: Any = await self._server.ask_by(*_parts_of(busy), busy.body)
            for name in busy.field.split("."):
                if not (isinstance(found, dict) and name in found):
                    raise ValueError(f'its reply has no field "{busy.field}".')
                found = found[name]
        return bool(found)

    def start(self, cards: tuple[int, ...], seconds: float) -> asyncio.Task[None]:
        """The start of its command. All who ask meanwhile share one."""
        assert self._command
        if self._starting is None or self._starting.done():
            self._holds_memory = False
            self._starting = asyncio.create_task(
                self._command.load(self._model, {}, cards, seconds)
            )
        return self._starting

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        if not self.is_running:
            await asyncio.shield(self.start(cards, seconds))
        self._holds_memory = True

    async def unload(self, name: str, seconds: float) -> None:
        if self._command and not (self._program.free and self.is_running):
            if self._starting:
                await stop(self._starting)
            return await self._command.unload(name, seconds)
        assert self._program.free
        try:
            async with self._asking("free its memory", seconds):
                await self._send(self._program.free)
                if self._program.kind == "comfyui":
                    await self._wait_until_comfyui_is_empty()
        except Fault:
            if self._command is None:
                raise
            await self._command.unload(name, seconds)
        self._holds_memory = False
        return None

    async def cancel_jobs(self) -> None:
        if self._program.cancel:
            async with self._asking("cancel its jobs"):
                for request in self._program.cancel:
                    await self._send(request)
        elif self._command:
            await self._command.unload(self._model.served_name, 0)

    async def _send(self, request: ProgramRequest) -> None:
        method, path, query = _parts_of(request)
        async with self._server.open(method, path, params=query, json=request.body):
            pass

    async def _wait_until_comfyui_is_empty(self) -> None:
        """Its route only sets a flag, on which another thread then moves the weights to RAM."""
        give_up_at, free_before = time.monotonic() + _LONGEST_FREEING, None
        while time.monotonic() < give_up_at:
            devices = (await self._server.ask("system_stats"))["devices"]
            cards = [device for device in devices if device["type"] not in ("cpu", "mps")]
            free = sum(card["vram_free"] for card in cards)
            has_settled = free_before is not None and free <= free_before
            if not cards or (has_settled and sum(card["torch_vram_total"] for card in cards) < GB):
                return
            free_before = free
            await asyncio.sleep(_SETTLING_SECONDS)


def _parts_of(request: ProgramRequest) -> tuple[str, str, Mapping[str, str]]:
    """The request's method, its path from the program's root, and its query."""
    method, _, target = request.route.partition(" ")
    url = URL(target)
    return method, url.path.lstrip("/"), url.query
