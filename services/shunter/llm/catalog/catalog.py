"""Every model that can be called: the config's, and those that its servers turn out to have."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from shunter.base.errors import suggest
from shunter.config.models import TIERS, ModelConfig, ollama_name, tables_on
from shunter.config.root import Config
from shunter.config.tiers import tiers_of
from shunter_schemas import Json

from ..faults import refused, server_down
from ..gguf.as_ollama import tags_of
from ..gguf.files import find, is_on_the_hub, models_in
from ..gpu.backends.command import with_port
from ..gpu.placement import Device, devices
from ..providers.ollama_client import OllamaClient
from ..providers.server import QUESTION_SECONDS, UNANSWERED, HttpServer
from .models import Model, load, prepare_litellm

T = TypeVar("T")


class Catalog:
    """A server's model is entered when it is first asked for, in each replica that is asked."""

    def __init__(self, config: Config) -> None:
        self.configured = tuple(config.models)
        self._tiers = tiers_of(config) if config.models or not config.servers else {}
        programs = {name: program.as_model(name) for name, program in config.programs.items()}
        models = {name: with_port(model) for name, model in (config.models | programs).items()}
        self.config = config = config.model_copy(update={"models": models})
        """A copy, whose models grow with `models`. Each program stands among them."""
        self.models = {name: load(config, name) for name in config.models}
        self.devices = devices(config)
        own = (model for model in self.models.values() if model.config.ollama_base)
        self.servers = {str(m.config.server): m.server for m in own if m.server} | {
            each.api_base: HttpServer(each.api_base, each.api_key)
            for each in config.servers.values()
            if not each.models_dir
        }
        """The servers that can list their models, by `api_base`."""
        self.folders = {
            each.api_base: each.models_dir for each in config.servers.values() if each.models_dir
        }
        """The `models_dir` of each server that Shunter runs itself, by `api_base`."""
        others = {each.api_base for each in config.servers.values() if each.kind != "ollama"}
        self._others = others - set(self.folders)

    def device_of(self, model: str) -> Device | None:
        return next((device for device in self.devices if model in device.models), None)

    def device_named(self, gpu: str | None) -> Device:
        return next(device for device in self.devices if device.name == gpu)

    async def tiers(self) -> dict[str, str]:
        """Each tier's model.

        With servers alone, the one tier is the newest local model that can chat.

        Raises a Fault if there is none yet, and a server that may have one is down.
        """
        if self._tiers:
            return self._tiers
        tags = await self.tags()
        for model in (offered := self.offered(tags)):
            if model.local and not await model.lacks("completion"):
                self._tiers = {"local_standard": self._enter(model.name, offered)}
                return self._tiers
        self._require_answers(tags)
        return {}

    async def resolve(self, name: str) -> str:
        """A tier, or the model's name in `models`. Raises a Fault if there is none."""
        if found := self._known(name):
            return found
        tags = await self.tags()
        offered = self.offered(tags)
        for model in offered:
            if model.name == name or model.config.served_name in (name, ollama_name(name)):
                return self._enter(model.name, offered)
        for folder in self.folders.values():
            files = find(await asyncio.to_thread(models_in, folder), name)
            if files and files.name != name:
                return await self.resolve(files.name)
        self._require_answers(tags)
        names = {*self.configured, *(model.name for model in offered), *TIERS, "auto"}
        raise refused("unknown_model", f'There is no model "{name}". {suggest(name, names)}')

    def _require_answers(self, tags: dict[str, dict[str, Json]]) -> None:
        for server in self.config.servers.values():
            if server.api_base not in tags:
                raise server_down(server.url)

    async def tags(self) -> dict[str, dict[str, Json]]:
        """The models of each server that answers, by their served names, as it lists them now."""
        ollamas = self.ask_ollamas(lambda ollama: ollama.models("tags"))
        of_ollamas, of_others = await asyncio.gather(ollamas, self._ask(self._others, _models_of))
        of_folders = {url: await asyncio.to_thread(tags_of, f) for url, f in self.folders.items()}
        return of_ollamas | of_others | of_folders

    async def ask_ollamas(self, question: Callable[[OllamaClient], Awaitable[T]]) -> dict[str, T]:
        """The answer of each Ollama that gives one, by its URL."""
        urls = [url for url in self.servers if url not in self._others]
        return await self._ask(urls, lambda server: question(OllamaClient(server)))

    async def _ask(
        self, urls: Collection[str], question: Callable[[HttpServer], Awaitable[T]]
    ) -> dict[str, T]:
        async def ask(url: str) -> T | None:
            with suppress(*UNANSWERED):
                async with asyncio.timeout(QUESTION_SECONDS):
                    return await question(self.servers[url])
            return None

        replies = await asyncio.gather(*map(ask, urls))
        return {url: reply for url, reply in zip(urls, replies, strict=True) if reply is not None}

    def offered(self, tags: dict[str, dict[str, Json]]) -> list[Model]:
        """The servers' models that the config has no table for, and their stand-ins."""
        taken = {self.models[name].config.served_name for name in self.configured}
        having: dict[str, dict[str, Json]] = defaultdict(dict)
        for key, server in self.config.servers.items():
            for served, entry in tags.get(server.api_base, {}).items():
                if served not in taken:
                    having[served][key] = entry
        return [model for entries in having.values() for model in self._on_servers(entries)]

    def _on_servers(self, entries: dict[str, Json]) -> list[Model]:
        """One model, on these servers, whether or not they have it."""
        first, servers = next(iter(entries.values())), {k: self.config.servers[k] for k in entries}
        tables = tables_on(servers, first["model"], {"remote": bool(first.get("remote_host"))})
        own = {name: ModelConfig(**table) for name, table in tables.items()}
        alone = self.config.model_copy(update={"models": own})
        return [load(alone, name, self.servers.get(str(each.server))) for name, each in own.items()]

    def _enter(self, name: str, offered: list[Model]) -> str:
        """Enters the model with its stand-ins."""
        also = next(model.config.also for model in offered if model.name == name)
        for model in (m for m in offered if m.name in (name, *also) and m.name not in self.models):
            own = self.config.models[model.name] = with_port(model.config)
            self.models[model.name] = load(self.config, model.name) if own.models_dir else model
            for device in self.devices:
                if device.name == own.gpu:
                    device.models[model.name] = own
        return name

    async def to_manage(
        self, name: str | None, on: str | None = None, *, in_folders: bool = False
    ) -> Model:
        """A model to pull, make or delete: on this server, where it is, or on the first one.

        Without a name, it only stands for that server. With `in_folders`, a server that Shunter
        runs itself will do too, if it has the model or can get it from Hugging Face.
        """
        known = name and self._known(name)
        own = self.models[known].config if known and known not in TIERS else None
        if known and not (own and (own.ollama_base or (in_folders and own.models_dir))):
            raise refused("unknown_model", f'"{name}" is no model of an Ollama.')
        if known and own and on in (None, own.server):
            return self.models[known]
        servers = {
            key: server
            for key, server in self.config.servers.items()
            if (server.kind == "ollama" or (in_folders and server.models_dir))
            and on in (None, server.api_base)
        }
        if not servers:
            fix = "Add a [servers.NAME] table, or run this on Ollama's own port."
            raise refused("unknown_model", f"The config has no Ollama server for that. {fix}")
        name, tags = name or "file", await self.tags() if name else {}
        for key, server in servers.items():
            if server.models_dir:
                if files := find(await asyncio.to_thread(models_in, server.models_dir), name):
                    return self._on_servers({key: {"model": files.name}})[0]
            elif ollama_name(name) in tags.get(server.url, {}):
                return self._on_servers({key: {"model": name}})[0]
        able = (key for key, each in servers.items() if is_on_the_hub(name) or not each.models_dir)
        return self._on_servers({next(able, next(iter(servers))): {"model": name}})[0]

    def _known(self, name: str) -> str | None:
        for spelling in (name, name.removesuffix(":latest")):
            if spelling in self.models or spelling in TIERS:
                return spelling
        # A program that called the server itself knows the model by the server's name.
        served = {name, ollama_name(name)}
        found = [model for model in self.models.values() if model.config.served_name in served]
        return max(found, key=lambda model: model.config.context or 0).name if found else None


async def _models_of(server: HttpServer) -> dict[str, Json]:
    """The models of an OpenAI-compatible server, with entries like Ollama's."""
    entries = (await server.ask("models")).get("data") or ()
    return {entry["id"]: {"model": entry["id"]} for entry in entries}


@asynccontextmanager
async def open_catalog(config: Config) -> AsyncIterator[Catalog]:
    await prepare_litellm(config)
    catalog = Catalog(config)
    try:
        yield catalog
    finally:
        for server in {*catalog.servers.values(), *(m.server for m in catalog.models.values())}:
            if server:
                await server.aclose()
