"""An Ollama server."""

import asyncio
import re

from shunter.config.models import ModelConfig, ollama_name

from ...providers.ollama_api import SHIFT
from ..memory import Shape
from .base import POLL_SECONDS, Backend, LoadedModel


class OllamaServer(Backend):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._embedders: set[str] = set()

    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("list its loaded models"):
            return [
                # On a CPU, size_vram is 0.
                LoadedModel(
                    ollama_name(m["model"]),
                    m.get("size"),
                    m.get("size_vram") or m.get("size"),
                    m.get("context_length"),
                )
                for m in (await self._server.ask("api/ps")).get("models") or ()
            ]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        async with self._asking("list its models"):
            listed = (await self._server.ask("api/tags")).get("models") or ()
            sizes = {ollama_name(model["model"]): model.get("size") or 0 for model in listed}
        return {name: await self._shape(name, sizes[name]) for name in names & set(sizes)}

    async def load(self, model: ModelConfig, context: int | None, seconds: float) -> None:
        name = model.served_name
        body = {"model": name, "options": {"num_ctx": context}, "keep_alive": model.keep_alive}
        async with self._asking(f"load {name}", seconds):
            if name in self._embedders:
                await self._server.ask("api/embed", {**body, "input": []})
            else:
                await self._server.ask("api/generate", {**body, **SHIFT, "stream": False})

    async def unload(self, name: str, seconds: float) -> None:
        async with self._asking(f"unload {name}", seconds):
            await self._server.ask(
                "api/generate", {"model": name, "keep_alive": 0, "stream": False}
            )
            # That returns before the memory is free.
            while any(model.name == name for model in await self.loaded_models()):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    async def _shape(self, name: str, size: int) -> Shape:
        async with self._asking(f"describe {name}"):
            shown = await self._server.ask("api/show", {"model": name})
            # Arrays come only in a verbose reply, which also has the whole vocabulary.
            info = (shown.get("model_info") or {}).items()
            if any(".attention." in key and value in (None, []) for key, value in info):
                shown = await self._server.ask("api/show", {"model": name, "verbose": True})
        if "embedding" in (shown.get("capabilities") or ()):
            self._embedders.add(name)
        file = re.search(r"^FROM .*(sha256-\w+)", shown.get("modelfile") or "", re.MULTILINE)
        infos = shown.get("model_info") or {}, shown.get("projector_info")
        return Shape.of(file[1] if file else name, size, *infos)
