"""llama.cpp's server as a router, which starts a process for each model."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import pairwise

from shunter.config.models import ModelConfig
from shunter_schemas import Json

from ...providers.compatible import Limits, limits_of
from ..memory import Shape
from .base import POLL_SECONDS, Backend, LoadedModel

_IN_MEMORY = ("loading", "loaded")
_RUNNING = (*_IN_MEMORY, "sleeping")
"""The states in which a model has a process. One that sleeps has freed its memory."""
_NOT_THERE = ("downloading", "downloaded", "incomplete")


def keeps_prompts(argv: Sequence[str]) -> bool:
    """llama.cpp keeps other conversations' prompts in RAM, unless it is told not to."""
    return not {("--cache-ram", "0"), ("-cram", "0")} & set(pairwise(argv))


class LlamaRouter(Backend):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._limits: dict[str, tuple[Json, Limits]] = {}
        """Each model's limits, with the status that it had when they were read."""

    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("list its models"):
            return [
                await self._described(name, status)
                for name, status in (await self._statuses()).items()
                if status["value"] in _IN_MEMORY
            ]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        async with self._asking("list its models"):
            return {
                name: Shape(name, keeps_prompts=keeps_prompts(status.get("args") or ()))
                for name, status in (await self._statuses()).items()
                if name in names and status["value"] not in _NOT_THERE
            }

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        name = model.served_name
        async with self._asking(f"load {name}", seconds):
            state = (await self._statuses())[name]["value"]
            if state == "sleeping":  # No route only wakes it.
                await self._server.ask("../tokenize", {"model": name, "content": ""})
            elif state not in _RUNNING:  # A second load is an error.
                await self._server.ask("../models/load", {"model": name})
            while (status := (await self._statuses())[name])["value"] == "loading":  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            if status["value"] not in _RUNNING:
                raise ValueError(f"it ended with status {status.get('exit_code')}. See its log.")

    async def unload(self, name: str, seconds: float) -> None:
        async with self._asking(f"unload {name}", seconds):
            if (await self._statuses())[name]["value"] in _RUNNING:
                await self._server.ask("../models/unload", {"model": name})
            while (await self._statuses())[name]["value"] in _RUNNING:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    async def _described(self, name: str, status: Json) -> LoadedModel:
        if status["value"] != "loaded":
            return LoadedModel(name)
        read_at, limits = self._limits.get(name, (None, Limits()))
        if read_at != status:  # That has its arguments, with a new port for each load.
            limits = await limits_of(self._server, name)
            self._limits[name] = status, limits
        return LoadedModel(name, context=limits.context, slots=limits.slots)

    async def _statuses(self) -> dict[str, Json]:
        models = (await self._server.ask("../models"))["data"]
        if not all("status" in model for model in models):
            raise ValueError("it is no router. Start it with --models-dir or --models-preset.")
        return {model["id"]: model["status"] for model in models}
