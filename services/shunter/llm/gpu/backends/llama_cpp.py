"""llama.cpp's server as a router, which starts a process for each model."""

import asyncio

from shunter.config.models import ModelConfig
from shunter_schemas import Json

from ..memory import Shape
from .base import POLL_SECONDS, Backend, LoadedModel


class LlamaRouter(Backend):
    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("list its models"):
            statuses = await self._statuses()
        return [LoadedModel(name) for name, s in statuses.items() if s["value"] != "unloaded"]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        async with self._asking("list its models"):
            return {name: Shape(name) for name in names & set(await self._statuses())}

    async def load(self, model: ModelConfig, context: int | None, seconds: float) -> None:
        async with self._asking(f"load {(name := model.served_name)}", seconds):
            if (await self._statuses())[name]["value"] == "unloaded":  # A second load is an error.
                await self._server.ask("../models/load", {"model": name})
            while (status := (await self._statuses())[name])["value"] == "loading":  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
            if status["value"] == "unloaded":
                raise ValueError(f"it ended with status {status.get('exit_code')}. See its log.")

    async def unload(self, name: str, seconds: float) -> None:
        async with self._asking(f"unload {name}", seconds):
            if (await self._statuses())[name]["value"] != "unloaded":
                await self._server.ask("../models/unload", {"model": name})
            while (await self._statuses())[name]["value"] != "unloaded":  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    async def _statuses(self) -> dict[str, Json]:
        models = (await self._server.ask("../models"))["data"]
        if not all("status" in model for model in models):
            raise ValueError("it is no router. Start it with --models-dir or --models-preset.")
        return {model["id"]: model["status"] for model in models}
