"""The requests to an Ollama that run no model."""

import re
from typing import Literal

from shunter.config.models import LOAD_OPTIONS, ollama_name
from shunter_schemas import Json

from .server import HttpServer

ModelList = Literal["tags", "ps"]
"""The models that an Ollama has, and those that it has loaded."""


class OllamaClient:
    """Every method raises one of `server.UNANSWERED`."""

    def __init__(self, server: HttpServer) -> None:
        self._server = server

    async def version(self) -> str:
        return str((await self._server.ask("api/version")).get("version"))

    async def models(self, which: ModelList) -> dict[str, Json]:
        """Each model's entry, by its name with its tag."""
        entries = (await self._server.ask(f"api/{which}")).get("models") or ()
        return {ollama_name(entry["model"]): entry for entry in entries}

    async def show(self, name: str, *, verbose: bool = False) -> Json:
        """Describe a model.

        Only a verbose reply has its arrays, and that has the vocabulary too.
        """
        return await self._server.ask("api/show", {"model": name, "verbose": verbose})

    async def load(self, name: str, settings: Json, *, embeds: bool) -> None:
        """A request with nothing to work on loads the model. An embedder needs its own route."""
        if embeds:
            await self._server.ask("api/embed", {"model": name, **settings, "input": []})
        else:
            await self._server.ask("api/generate", {"model": name, **settings, "stream": False})

    async def unload(self, name: str) -> None:
        """Begin to unload a model. This returns before the memory is free."""
        await self.load(name, {"keep_alive": 0}, embeds=False)


def modelfile_options(shown: Json) -> dict[str, int | bool]:
    """The load options among the `parameters` of /api/show, which are a line each."""
    options: dict[str, int | bool] = {}
    for name, value in re.findall(r"^(\w+) +(\S+)$", shown.get("parameters") or "", re.MULTILINE):
        if name in LOAD_OPTIONS:  # Go writes a large number as 1.048576e+06.
            options[name] = value == "true" if name == "use_mmap" else int(float(value))
    return options
