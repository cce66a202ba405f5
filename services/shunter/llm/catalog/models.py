"""A model, with its source of chunks and its price."""

import asyncio
import pkgutil
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

from shunter.base.errors import SetupError
from shunter.config.models import IN_PROCESS, LEAST_OLLAMA_CONTEXT, ModelConfig
from shunter.config.root import Config
from shunter.config.tiers import tiers_of, timeout_of
from shunter_schemas import Json, Principal

from ..faults import server_down
from ..gguf.files import models_in
from ..gguf.launch import capabilities_of
from ..money.prices import FREE, Price
from ..providers import Provider
from ..providers.compatible import Compatible, is_compatible
from ..providers.ollama_api import Ollama
from ..providers.ollama_client import ModelList, OllamaClient, modelfile_options
from ..providers.server import QUESTION_SECONDS, UNANSWERED, HttpServer

_DETAILS_SECONDS, _PROBE_SECONDS = 2, 1


@dataclass
class Model:
    name: str
    config: ModelConfig
    provider: Provider
    price: Price | None
    """The model's price, or None if that is unknown, which is not the same as zero."""
    timeout: float
    local: bool
    needs_price: bool
    """Whether the model may send a bill, so that it is not called at an unknown price."""
    native_tools: bool | None
    server: HttpServer | None = None
    protocols: frozenset[str] = frozenset()
    """The protocols in which `server` takes an outside call as it is."""
    context_key: str | None = None
    """The key of the config that has set its Ollama's context, if one has."""
    _details: tuple[float, Json] = field(default=(0, {}), init=False)
    _unreachable: tuple[float, bool] = field(default=(0, True), init=False)

    @property
    def paid(self) -> bool:
        return self.price not in (None, FREE)

    @property
    def free(self) -> bool:
        return self.price == FREE or (self.price is None and not self.needs_price)

    @property
    def default_limit(self) -> int | None:
        """The output limit of an outside call that sets none. A paid call always needs one."""
        return self.config.output_cap if self.paid else self.config.max_output_tokens

    @property
    def ollama(self) -> OllamaClient:
        assert self.server, "only a model of an Ollama has one"
        return OllamaClient(self.server)

    def open_to(self, caller: Principal | None) -> bool:
        return not caller or caller.may_use(
            self.name.partition("@")[0], self.name, self.config.served_name, free=self.free
        )

    async def details(self) -> Json:
        """What its Ollama or its file says of it. Nothing if the server is down.

        A name may get new weights at any time, so its digest is looked at every few seconds.
        """
        can_tell = self.config.ollama_base or self.config.models_dir
        if can_tell and self._details[0] <= time.monotonic():
            with suppress(*UNANSWERED):
                async with asyncio.timeout(QUESTION_SECONDS):
                    self._details = time.monotonic() + _DETAILS_SECONDS, await self._ask_details()
        return self._details[1]

    async def is_passed_on(self) -> bool:
        """Whether its Ollama sends its calls to the cloud. Raises a Fault if that doesn't say."""
        if details := await self.details():
            return bool(details.get("remote_host"))
        try:
            async with asyncio.timeout(QUESTION_SECONDS):
                return bool((await self._entry_in("tags")).get("remote_host"))
        except UNANSWERED:
            raise server_down(self.config.server) from None

    def forget_details(self) -> None:
        self._details = 0, self._details[1]

    async def context_of_its_own(self) -> int:
        """The context that Ollama would give it at least, if nobody asked for one."""
        details = await self.details()
        context = details.get("num_ctx") or LEAST_OLLAMA_CONTEXT
        return int(min(context, details.get("trained_context") or context))

    async def loaded_context(self) -> int | None:
        """The context with which its Ollama has it loaded now."""
        with suppress(*UNANSWERED):
            async with asyncio.timeout(QUESTION_SECONDS):
                return (await self._entry_in("ps")).get("context_length")
        return None

    def _read_details(self, folder: Path) -> Json:
        files = models_in(folder).get(self.config.served_name)
        return {"capabilities": capabilities_of(files)} if files else {}

    async def _ask_details(self) -> Json:
        if self.config.models_dir:
            return await asyncio.to_thread(self._read_details, self.config.models_dir)
        known, digest = self._details[1], (await self._entry_in("tags")).get("digest")
        if digest and digest == known.get("digest"):
            return known
        shown = await self.ollama.show(self.config.served_name)
        info = shown.get("model_info") or {}
        return {
            "digest": digest,
            "capabilities": shown.get("capabilities"),
            "remote_host": shown.get("remote_host"),
            "num_ctx": modelfile_options(shown).get("num_ctx"),
            "trained_context": info.get(f"{info.get('general.architecture')}.context_length"),
        }

    async def _entry_in(self, which: ModelList) -> Json:
        return (await self.ollama.models(which)).get(self.config.served_name, {})

    async def is_unreachable(self) -> bool:
        """Whether its server takes no connection. However many calls ask, it is tried seldom."""
        if (
            self.config.models_dir or self.config.command
        ):  # Its server runs only once a call has come.
            return False
        if self.server and self._unreachable[0] <= time.monotonic():
            self._unreachable = time.monotonic() + QUESTION_SECONDS, self._unreachable[1]
            refuses = await self.server.refuses_connections(QUESTION_SECONDS)
            self._unreachable = time.monotonic() + _PROBE_SECONDS, refuses
        return bool(self.server) and self._unreachable[1]

    async def lacks(self, capability: str) -> bool:
        """Whether the model is known to lack a capability. Most servers don't tell that."""
        known = (await self.details()).get("capabilities")
        return known is not None and capability not in known

    async def has_native_tools(self) -> bool:
        return not await self.lacks("tools") if self.native_tools is None else self.native_tools


async def prepare_litellm(config: Config) -> None:
    if any(map(_needs_litellm, config.models.values())):
        # The import takes seconds, and health checks must be answered meanwhile.
        await asyncio.to_thread(pkgutil.resolve_name, "shunter.llm.providers.lite_llm")
        from ..providers.lite_llm import warm_up

        await warm_up()


def _needs_litellm(model: ModelConfig) -> bool:
    return not (model.id.startswith(IN_PROCESS) or model.ollama_base or is_compatible(model))


def load(config: Config, name: str, shared: HttpServer | None = None) -> Model:
    own, timeout = config.models[name], timeout_of(config, name)
    price: Price | None = FREE
    server, protocols = None, set()
    if own.id.startswith(IN_PROCESS):
        provider = _import(name, own.id.removeprefix(IN_PROCESS))
    elif own.ollama_base:
        server, protocols = shared or HttpServer(own.ollama_base, own.api_key), {"ollama"}
        provider, price = Ollama(own, server), None if own.in_ollamas_cloud else FREE
    elif is_compatible(own):
        server, protocols = shared or HttpServer(str(own.api_base), own.api_key), {"openai"}
        provider, price = Compatible(own, server), FREE if own.gpu or own.backend else None
    else:
        from ..providers.lite_llm import LiteLlm

        provider = remote = LiteLlm(name, own, timeout * config.tuning.first_token_factor)
        price = FREE if own.gpu and own.api_base else remote.listed_price()
        server, protocols = remote.own_api() or (None, set())
    if own.usd_per_million_input is not None and own.usd_per_million_output is not None:
        price = Price(own.usd_per_million_input, own.usd_per_million_output)
    if price and own.usd_per_million_cached_input is not None:
        price = replace(price, cached=own.usd_per_million_cached_input)
    local = config.runs_locally(name)
    declared_own = local and (bool(own.slots) or name in tiers_of(config).values())
    spoken = frozenset(protocols if own.protocols is None or not server else own.protocols)
    return Model(
        name,
        own,
        provider,
        price,
        timeout,
        local,
        not declared_own,
        own.native_tools,
        server,
        spoken,
        _context_key(config, name),
    )


def _context_key(config: Config, name: str) -> str | None:
    model = config.models[name]
    if not (model.ollama_base and model.context):
        return None
    for key, server in config.servers.items():
        if (server.api_base, server.context) == (model.server, model.context):
            return f"servers.{key}.context"
    return f"models.{name}.context"


def _import(name: str, target: str) -> Provider:
    try:
        return cast(Provider, pkgutil.resolve_name(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(
            f'models.{name}.id: can\'t import "{target}": {error}. Write "python/MODULE:OBJECT", '
            "with the module on PYTHONPATH."
        ) from None
