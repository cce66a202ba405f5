"""vLLM in its sleep mode. It has one model, whose weights wait in RAM while it sleeps."""

from shunter.config.models import ModelConfig

from ...providers.server import ServerError
from ..memory import Shape
from .base import Backend, LoadedModel


class Vllm(Backend):
    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("say whether it sleeps"):
            try:
                asleep = (await self._server.ask("../is_sleeping"))["is_sleeping"]
            except ServerError as error:
                fix = "Start it with --enable-sleep-mode and VLLM_SERVER_DEV_MODE=1."
                raise ValueError(f"{error}. {fix}") from None
            return [] if asleep else [LoadedModel((await self._names())[0])]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        """Its other names, and its adapters, are the same load."""
        async with self._asking("list its models"):
            served = await self._names()
        return {name: Shape(self.url) for name in served if name in names or name == served[0]}

    async def load(self, model: ModelConfig, context: int | None, seconds: float) -> None:
        async with (
            self._asking(f"load {model.served_name}", seconds),
            self._server.open("POST", "../wake_up"),
        ):
            pass

    async def unload(self, name: str, seconds: float) -> None:
        async with (
            self._asking(f"unload {name}", seconds),
            self._server.open("POST", "../sleep", params={"level": 1}),
        ):
            pass

    async def _names(self) -> list[str]:
        return [model["id"] for model in (await self._server.ask("models"))["data"]]
