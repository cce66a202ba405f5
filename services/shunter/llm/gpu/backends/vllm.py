"""vLLM in its sleep mode. It has one model, whose weights wait in RAM while it sleeps."""

from collections.abc import Mapping

from shunter.config.models import ModelConfig
from shunter_schemas import Json

from ...providers.server import ServerError
from ..memory import GB, Shape
from .base import Backend, LoadedModel

_USUAL_SLOTS = 256
"""The default of --max-num-seqs, which no route tells."""


class Vllm(Backend):
    def kept_while_unloaded(self, size: float) -> float:
        """The room that a sleeping vLLM's CUDA context and graphs take."""
        return max(2 * GB, size / 8)

    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("say whether it sleeps"):
            try:
                asleep = (await self._server.ask("../is_sleeping"))["is_sleeping"]
            except ServerError as error:
                fix = "Start it with --enable-sleep-mode and VLLM_SERVER_DEV_MODE=1."
                raise ValueError(f"{error}. {fix}") from None
            if asleep:
                return []
            model, *_ = await self._models()
        return [LoadedModel(model["id"], context=model.get("max_model_len"), slots=_USUAL_SLOTS)]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        """The models' shapes. All of the server's names and adapters stand for the same load."""
        async with self._asking("list its models"):
            served = [model["id"] for model in await self._models()]
        return {name: Shape(self.url) for name in served if name in names or name == served[0]}

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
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

    async def _models(self) -> list[Json]:
        return list((await self._server.ask("models"))["data"])
