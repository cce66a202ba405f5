"""One Ollama server: what it has, what it has loaded, and loading and unloading."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import httpx
import ollama

from shunter.config.models import ModelConfig, ollama_name
from shunter.config.secrets import hide_passwords

from ..faults import Fault, server_down
from .memory import Shape

_QUESTION_SECONDS = 10
_UNLOAD_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class LoadedModel:
    name: str
    size: int
    context: int | None
    in_vram: int


def ollama_client(url: str, key: str | None) -> ollama.AsyncClient:
    # Given no header, the client would send OLLAMA_API_KEY to whatever server this is.
    return ollama.AsyncClient(url, headers={"Authorization": f"Bearer {key or 'none'}"})


class OllamaServer:
    def __init__(self, url: str, key: str | None) -> None:
        self.url = url
        self._client = ollama_client(url, key)
        self._embedders: set[str] = set()

    async def aclose(self) -> None:
        await self._client.close()

    async def loaded_models(self) -> list[LoadedModel]:
        async with self._asking("list its loaded models"):
            return [
                # On a CPU, size_vram is 0.
                LoadedModel(
                    ollama_name(m.model or m.name or ""), m.size or 0, m.context_length,
                    m.size_vram or m.size or 0,
                )
                for m in (await self._client.ps()).models
            ]  # fmt: skip

    async def shapes(self, names: set[str]) -> dict[str, Shape]:
        """The shapes of those models that the server has."""
        async with self._asking("describe its models"):
            sizes = {ollama_name(m.model or ""): m.size for m in (await self._client.list()).models}
            return {name: await self._shape(name, sizes[name] or 0) for name in names & set(sizes)}

    async def load(self, model: ModelConfig, context: int, seconds: float) -> None:
        name, options = model.served_name, {"num_ctx": context}
        async with self._asking(f"load {name}", seconds):
            if name in self._embedders:
                await self._client.embed(name, [], options=options, keep_alive=model.keep_alive)
            else:
                await self._client.generate(name, options=options, keep_alive=model.keep_alive)

    async def unload(self, name: str, seconds: float) -> None:
        async with self._asking(f"unload {name}", seconds):
            await self._client.generate(name, keep_alive=0)
            # That returns before the memory is free.
            while any(loaded_model.name == name for loaded_model in await self.loaded_models()):  # noqa: ASYNC110
                await asyncio.sleep(_UNLOAD_POLL_SECONDS)

    async def _shape(self, name: str, size: int) -> Shape:
        shown = await self._client.show(name)
        if "embedding" in (shown.capabilities or ()):
            self._embedders.add(name)
        file = re.search(r"^FROM .*(sha256-\w+)", shown.modelfile or "", re.MULTILINE)
        return Shape.of(file[1] if file else name, size, shown.modelinfo or {})

    @asynccontextmanager
    async def _asking(self, what: str, seconds: float = _QUESTION_SECONDS) -> AsyncIterator[None]:
        failed = hide_passwords(f"Ollama at {self.url} did not {what}")
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            message = f"{failed} within {seconds:g} s."
            raise Fault("request_failed", "stalled", message, retry=True) from None
        except (ConnectionError, httpx.TransportError):
            raise server_down(self.url) from None
        except (ollama.ResponseError, ValueError) as error:
            raise Fault("request_failed", "load_failed", f"{failed}: {error}", retry=True) from None
