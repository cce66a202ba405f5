"""Answers the questions about models that load none."""

import asyncio

from shunter.bus.queries import Unavailable
from shunter.config.models import TIERS, ModelConfig, ollama_name
from shunter.config.tiers import context_of, nearest
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import Json, ListModels, ModelView, OllamaReply, Page, Principal, QueryOllama

from ..faults import Fault, server_down
from ..gguf import as_ollama
from ..gguf.files import models_in
from ..gguf.launch import Launch, entry_for
from ..gpu.backends.command import is_running
from ..providers.compatible import limits_of
from ..providers.ollama_client import OllamaClient
from ..providers.server import QUESTION_SECONDS, UNANSWERED, ServerError
from .catalog import Catalog
from .models import Model

_PROTOCOL_VERSION = "0.24.0"
"""The Ollama whose protocol Shunter speaks for models of other servers."""


class Listing:
    def __init__(self, catalog: Catalog, settings: SettingsStore) -> None:
        self._catalog = catalog
        self._settings = settings

    async def models(self, query: ListModels) -> Page[ModelView]:
        catalog, tags = self._catalog, await self._catalog.tags()

        def view(name: str, model: Model) -> ModelView:
            own = model.config
            entry = tags.get(own.ollama_base or own.folder_url or "", {}).get(own.served_name)
            named: Json = {"name": name, "model": model.name, "served_name": own.served_name}
            named |= {"free": model.free, "local": model.local}
            return ModelView(**named, context=own.context, ollama=entry)

        def exists(model: Model) -> bool:
            listed = tags.get(model.config.server or "")
            stand_ins = (
                catalog.models[name] for name in model.config.also if name in catalog.models
            )
            return (
                listed is None or model.config.served_name in listed or any(map(exists, stand_ins))
            )

        models = [*(catalog.models[name] for name in catalog.configured), *catalog.offered(tags)]
        named = [(model.name, model) for model in models]
        named += [(tier, catalog.models[name]) for tier, name in (await self._tiers(query)).items()]
        return Page[ModelView](items=tuple(view(name, m) for name, m in named if exists(m)))

    async def ollama(self, query: QueryOllama) -> OllamaReply:
        if query.route == "show":
            return await self._show(query)
        if query.route == "version":
            versions = await self._catalog.ask_ollamas(OllamaClient.version)
            return OllamaReply(body={"version": next(iter(versions.values()), _PROTOCOL_VERSION)})
        replies = await self._catalog.ask_ollamas(lambda ollama: ollama.models("ps"))
        loaded = [entry for entries in replies.values() for entry in entries.values()]
        loaded += await asyncio.to_thread(self._loaded_from_folders)
        return OllamaReply(body={"models": [e for e in loaded if self._may_see(query.caller, e)]})

    def _loaded_from_folders(self) -> list[Json]:
        catalog, entries = self._catalog, []
        models = list(catalog.config.models.values())
        for server in catalog.config.servers.values():
            for name, files in models_in(server.models_dir).items() if server.models_dir else ():
                model = entry_for(name, server, models)
                if is_running(model):
                    entries.append(as_ollama.loaded(files, model, catalog.device_named(server.gpu)))
        return entries

    def _shown_from_folder(self, model: ModelConfig) -> Json | None:
        assert model.models_dir
        if (files := models_in(model.models_dir).get(model.served_name)) is None:
            return None
        room = self._catalog.device_named(model.gpu).room
        return as_ollama.shown(files, Launch.plan(files, model, room))

    def _may_see(self, caller: Principal | None, entry: Json) -> bool:
        served = entry["model"], ollama_name(entry["model"])
        names = (m.name for m in self._catalog.models.values() if m.config.served_name in served)
        return not caller or caller.may_use(entry["model"], *names, free=True)

    async def _tiers(self, query: ListModels | QueryOllama) -> dict[str, str]:
        own = (await self._settings.of(query.client)).tiers.model_dump(exclude_none=True)
        try:
            return await self._catalog.tiers() | own
        except Fault:
            return own

    async def _show(self, query: QueryOllama) -> OllamaReply:
        missing = OllamaReply(status=404, body={"error": f"model '{query.model}' not found"})
        routed = query.model.removesuffix(":latest") == "auto"
        try:
            name = await self._catalog.resolve("local_standard" if routed else query.model)
        except Fault as fault:
            if fault.server_is_down:
                raise Unavailable(fault.failure.message) from None
            return missing
        if name in TIERS and (tiers := await self._tiers(query)):
            name = tiers[nearest(name, tiers)]
        if (model := self._catalog.models.get(name)) is None or not model.open_to(query.caller):
            return missing
        if model.config.models_dir:
            described = await asyncio.to_thread(self._shown_from_folder, model.config)
            return OllamaReply(body=described) if described else missing
        if not (model.config.ollama_base and model.server):
            return OllamaReply(body=await _described(model))
        try:
            async with asyncio.timeout(QUESTION_SECONDS):
                shown = await model.ollama.show(model.config.served_name, verbose=query.verbose)
            return OllamaReply(body=_with_context(shown, model.config.context))
        except ServerError as error:
            return OllamaReply(status=error.status_code or 502, body={"error": str(error)})
        except UNANSWERED:
            raise Unavailable(server_down(model.config.server).failure.message) from None


def _with_context(shown: Json, context: int | None) -> Json:
    """Programs size their prompts by either figure, so both say what the config has set."""
    if context is None:
        return shown
    info = dict(shown.get("model_info") or {})
    key = f"{info.get('general.architecture')}.context_length"
    info[key] = context = min(context, info.get(key) or context)
    lines = (shown.get("parameters") or "").splitlines()
    others = (line for line in lines if not line.startswith("num_ctx "))
    return shown | {
        "model_info": info,
        "parameters": "\n".join([f"{'num_ctx':30} {context}", *others]),
    }


async def _described(model: Model) -> Json:
    """A model of another server, as far as that or the config tells."""
    family, context = model.config.id.partition("/")[0], context_of(model.config)
    if context is None and model.local and model.server:
        context = (await limits_of(model.server, model.config.served_name)).context
    info = {"general.architecture": family} | (
        {f"{family}.context_length": context} if context else {}
    )
    return {
        "details": {"family": family},
        "model_info": info,
        "capabilities": ["completion", "tools"],
    }
