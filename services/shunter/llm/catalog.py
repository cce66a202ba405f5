"""Every model that can be called: the config's, and those that its servers turn out to have."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from shunter.base.errors import suggest
from shunter.config.models import TIERS, ollama_name
from shunter.config.root import Config
from shunter.config.tiers import tiers_of
from shunter_schemas import Json

from .faults import refused, server_down
from .gpu.placement import Device, devices
from .models import QUESTION_SECONDS, UNANSWERED, Model, load, prepare_litellm
from .providers.server import HttpServer


class Catalog:
    """A server's model is entered when it is first asked for, in each replica that is asked."""

    def __init__(self, config: Config) -> None:
        self.config = config.model_copy(update={"models": dict(config.models)})
        """A copy, whose models grow with `models`."""
        self.configured = tuple(config.models)
        self.models = {name: load(config, name) for name in config.models}
        self.devices = devices(config)
        self.ollamas = {
            **{
                m.config.ollama_base: m.server
                for m in self.models.values()
                if m.config.ollama_base and m.server
            },
            **{each.url: HttpServer(each.url, each.api_key) for each in config.servers.values()},
        }
        self._tiers = tiers_of(config) if config.models or not config.servers else {}

    def device_of(self, model: str) -> Device | None:
        return next((device for device in self.devices if model in device.models), None)

    async def tiers(self) -> dict[str, str]:
        """With servers alone, the only tier is the newest local model that can chat."""
        if not self._tiers:
            for model in self.offered(await self.tags()):
                if model.local and not await model.lacks("completion"):
                    self._tiers = {"local_standard": self.enter(model).name}
                    break
        return self._tiers

    async def resolve(self, name: str) -> str:
        """A tier, or the model's name in `models`. Raises a Fault if there is none."""
        if found := self._known(name):
            return found
        tags = await self.tags()
        offered = self.offered(tags)
        if model := next((m for m in offered if m.config.served_name == ollama_name(name)), None):
            return self.enter(model).name
        if down := [each.url for each in self.config.servers.values() if each.url not in tags]:
            raise server_down(down[0])
        names = {*self.configured, *(model.name for model in offered), *TIERS, "auto"}
        raise refused("unknown_model", f'There is no model "{name}". {suggest(name, names)}')

    async def tags(self) -> dict[str, dict[str, Json]]:
        """By its URL, the models of each Ollama that answers, as it lists them now."""
        listed = await self.ask_all("api/tags")
        return {
            url: {ollama_name(entry["model"]): entry for entry in reply.get("models") or ()}
            for url, reply in listed.items()
        }

    async def ask_all(self, path: str) -> dict[str, Json]:
        async def ask(server: HttpServer) -> Json | None:
            with suppress(*UNANSWERED):
                async with asyncio.timeout(QUESTION_SECONDS):
                    return await server.ask(path)
            return None

        replies = await asyncio.gather(*map(ask, self.ollamas.values()))
        return {url: r for url, r in zip(self.ollamas, replies, strict=True) if r is not None}

    def offered(self, tags: dict[str, dict[str, Json]]) -> list[Model]:
        """The servers' models that the config has no table for. Of two alike, the first counts."""
        taken = {self.models[name].config.served_name for name in self.configured}
        found: dict[str, Model] = {}
        for key, server in self.config.servers.items():
            for name, entry in tags.get(server.url, {}).items():
                if name not in taken and name not in found:
                    found[name] = self.on_server(
                        key, entry["model"], bool(entry.get("remote_host"))
                    )
        return list(found.values())

    def on_server(self, key: str, name: str, remote: bool = False) -> Model:
        """A model of this server, whether or not it has it."""
        own = (server := self.config.servers[key]).model(name, remote=remote)
        if (known := self.models.get(name)) and known.config == own:
            return known
        alone = self.config.model_copy(update={"models": {name: own}})
        return load(alone, name, self.ollamas[server.url])

    def enter(self, model: Model) -> Model:
        if model.name not in self.models:
            self.models[model.name], self.config.models[model.name] = model, model.config
            for device in self.devices:
                if device.name == model.config.gpu:
                    device.models[model.name] = model.config
        return self.models[model.name]

    async def to_manage(self, name: str) -> Model:
        """A model to pull or to delete. A new one goes to the first server."""
        if known := self._known(name):
            if known in TIERS or not self.models[known].config.ollama_base:
                raise refused("unknown_model", f'"{name}" is no model of an Ollama.')
            return self.models[known]
        if not self.config.servers:
            fix = "Add a [servers.NAME] table, or run this on Ollama's own port."
            raise refused("unknown_model", f'The config has no model "{name}". {fix}')
        tags, servers = await self.tags(), self.config.servers
        has_it = (
            key for key, each in servers.items() if ollama_name(name) in tags.get(each.url, {})
        )
        return self.on_server(next(has_it, next(iter(servers))), name)

    def _known(self, name: str) -> str | None:
        for spelling in (name, name.removesuffix(":latest")):
            if spelling in self.models or spelling in TIERS:
                return spelling
        # A program that called the server itself knows the model by the server's name.
        served = {name, ollama_name(name)}
        found = [model for model in self.models.values() if model.config.served_name in served]
        return max(found, key=lambda model: model.config.context or 0).name if found else None


@asynccontextmanager
async def open_catalog(config: Config) -> AsyncIterator[Catalog]:
    await prepare_litellm(config)
    catalog = Catalog(config)
    try:
        yield catalog
    finally:
        for server in {*catalog.ollamas.values(), *(m.server for m in catalog.models.values())}:
            if server:
                await server.aclose()
