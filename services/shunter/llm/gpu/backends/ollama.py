"""An Ollama server."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from shunter.config.models import ModelConfig
from shunter_schemas import Json

from ...providers.ollama_api import keep_alive_of
from ...providers.ollama_client import OllamaClient, modelfile_options
from ..memory import Shape
from .base import POLL_SECONDS, Backend, LoadedModel

_ONE_SLOT_FAMILIES = {
    *("mllama", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe", "qwen3next", "lfm2", "lfm2moe"),
    *("nemotron_h", "nemotron_h_moe", "nemotron_h_omni"),
}
"""Ollama runs these with one slot, whatever OLLAMA_NUM_PARALLEL says."""
_RUNS_LLAMA_SERVER = (0, 30, 0)
_SHIFT_IS_A_LOAD_OPTION = (0, 30, 9)


class OllamaServer(Backend):
    def __init__(self, url: str, key: str | None) -> None:
        super().__init__(url, key)
        self._ollama = OllamaClient(self._server)
        self._embedders: set[str] = set()
        self._shapes: dict[tuple[str, str | None], Shape] = {}
        """The shapes that have been read, by name and digest."""
        self._latest: dict[str, Shape] = {}

    async def recover(self) -> None:
        """Forget what the server has said, as it may be another release now."""
        self._shapes.clear()

    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("list its loaded models"):
            entries = await self._ollama.models("ps")
            return [self._loaded(name, entry) for name, entry in entries.items()]

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        async with self._asking("list its models"):
            entries = await self._ollama.models("tags")
        shapes = {}
        for name in names & set(entries):
            key = name, entries[name].get("digest")
            shape = self._shapes.get(key) or await self._shape(name, entries[name])
            shapes[name] = self._shapes[key] = self._latest[name] = shape
        return shapes

    async def load(
        self, model: ModelConfig, options: Mapping[str, int], cards: tuple[int, ...], seconds: float
    ) -> None:
        name, own = model.served_name, dict(options)
        body: Json = {}
        if "shift" in own:
            body["shift"] = own.pop("shift")
        if own:
            body["options"] = own
        if (keep_alive := keep_alive_of(model)) is not None:
            body["keep_alive"] = keep_alive
        async with self._asking(f"load {name}", seconds):
            await self._ollama.load(name, body, embeds=name in self._embedders)

    async def unload(self, name: str, seconds: float) -> None:
        async with self._asking(f"unload {name}", seconds):
            await self._ollama.unload(name)
            while await self._has_loaded(name):  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)

    async def _has_loaded(self, name: str) -> bool:
        """Ollama lists a load under the name that caused it, which may be another for its file."""
        shape = self._latest.get(name)
        return any(
            each.shape.weights_id == shape.weights_id if each.shape and shape else each.name == name
            for each in await self.loaded_models()
        )

    def _loaded(self, name: str, entry: Json) -> LoadedModel:
        expires_at = entry.get("expires_at")
        return LoadedModel(
            name,
            entry.get("size"),
            entry.get("size_vram") or entry.get("size"),  # On a CPU, size_vram is 0.
            entry.get("context_length"),
            expires_at=datetime.fromisoformat(expires_at) if expires_at else None,
            shape=self._shapes.get((name, entry.get("digest"))),
        )

    async def _shape(self, name: str, entry: Json) -> Shape:
        async with self._asking(f"describe {name}"):
            version = _release(await self._ollama.version())
            shown = await self._ollama.show(name)
            info = shown.get("model_info") or {}
            if any(".attention." in key and value in (None, []) for key, value in info.items()):
                shown = await self._ollama.show(name, verbose=True)
                info = shown.get("model_info") or {}
        embeds = "embedding" in (shown.get("capabilities") or ())
        if embeds:
            self._embedders.add(name)
        else:
            self._embedders.discard(name)
        modelfile = shown.get("modelfile") or ""
        files = re.findall(r"^(?:FROM|ADAPTER) .*(sha256-\w+)", modelfile, re.MULTILINE)
        weights_id, *adapters = files or [f"{name}@{entry.get('digest')}"]
        options, family = modelfile_options(shown), info.get("general.architecture")
        return replace(
            Shape.of(weights_id, entry.get("size") or 0, info, shown.get("projector_info")),
            num_ctx=options.pop("num_ctx", None),
            load_options=options,
            shifts=family != "deepseek2" if version >= _SHIFT_IS_A_LOAD_OPTION else None,
            adapters=tuple(adapters),
            slots=1 if embeds or family in _ONE_SLOT_FAMILIES else None,
            keeps_prompts=version >= _RUNS_LLAMA_SERVER,
        )


def _release(version: str) -> tuple[int, ...]:
    """A build from source calls itself 0.0.0, and is taken to be new."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return numbers if any(numbers) else _SHIFT_IS_A_LOAD_OPTION
