"""The configured models, each with its source of chunks and its price."""

import asyncio
import pkgutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import cast

import httpx
import ollama

from shunter.base.errors import SetupError
from shunter.config.models import ModelConfig
from shunter.config.root import Config
from shunter.config.tiers import IN_PROCESS, runs_locally, tiers_of, timeout_of

from .gpu.ollama_server import ollama_client
from .money.prices import FREE, Price
from .providers import Provider
from .providers.compatible import Compatible, is_compatible
from .providers.direct import Direct
from .providers.ollama_api import Ollama


@dataclass
class Model:
    name: str
    config: ModelConfig
    provider: Provider
    price: Price | None
    """None if unknown, which is not zero."""
    timeout: float
    local: bool
    needs_price: bool
    """It may send a bill, so it is not called at an unknown price."""
    native_tools: bool | None

    @property
    def paid(self) -> bool:
        return self.price not in (None, FREE)

    async def has_native_tools(self) -> bool:
        """Unless the config says, Ollama is asked. Others have them until they refuse one."""
        if self.native_tools is None and (base := self.config.ollama_base):
            # If the server is down, the call itself will say so.
            with suppress(httpx.HTTPError, ollama.ResponseError, OSError, ValueError):
                async with asyncio.timeout(10), ollama_client(base, self.config.api_key) as client:
                    abilities = (await client.show(self.config.served_name)).capabilities
                self.native_tools = None if abilities is None else "tools" in abilities
        return self.native_tools is not False


@asynccontextmanager
async def loaded(config: Config) -> AsyncIterator[dict[str, Model]]:
    if any(map(_needs_litellm, config.models.values())):
        # The import takes seconds, and health checks must be answered meanwhile.
        await asyncio.to_thread(pkgutil.resolve_name, "shunter.llm.providers.lite_llm")
        from .providers.lite_llm import warm_up

        await warm_up()
    models = {name: load(config, name) for name in config.models}
    try:
        yield models
    finally:
        for model in models.values():
            if isinstance(model.provider, Direct):
                await model.provider.aclose()


def _needs_litellm(model: ModelConfig) -> bool:
    return not (model.id.startswith(IN_PROCESS) or model.ollama_base or is_compatible(model))


def load(config: Config, name: str) -> Model:
    own, timeout = config.models[name], timeout_of(config, name)
    price: Price | None = FREE
    if own.id.startswith(IN_PROCESS):
        provider = _import(name, own.id.removeprefix(IN_PROCESS))
    elif own.ollama_base:
        provider, price = Ollama(own), None if own.in_ollamas_cloud else FREE
    elif is_compatible(own):
        provider, price = Compatible(own), FREE if own.gpu else None
    else:
        from .providers.lite_llm import LiteLlm

        provider = remote = LiteLlm(name, own, timeout)
        price = FREE if own.gpu and own.api_base else remote.listed_price()
    if own.usd_per_million_input is not None and own.usd_per_million_output is not None:
        price = Price(own.usd_per_million_input, own.usd_per_million_output)
    if price and own.usd_per_million_cached_input is not None:
        price = replace(price, cached=own.usd_per_million_cached_input)
    local = runs_locally(config, name)
    declared_own = local and (bool(own.slots) or name in tiers_of(config).values())
    return Model(name, own, provider, price, timeout, local, not declared_own, own.native_tools)


def _import(name: str, target: str) -> Provider:
    try:
        return cast(Provider, pkgutil.resolve_name(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(
            f'models.{name}.id: can\'t import "{target}": {error}. Write "python/MODULE:OBJECT", '
            "with the module on PYTHONPATH."
        ) from None
