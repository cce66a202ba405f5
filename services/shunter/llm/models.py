"""The configured models, each with its source of chunks and its price."""

import asyncio
import pkgutil
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol, cast

import httpx

from shunter.runtime.config import ModelConfig
from shunter.runtime.errors import SetupError
from shunter_schemas import Json, Usage

IN_PROCESS = "python/"


class Provider(Protocol):
    def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        """Take a chat request in OpenAI's format, and give its chunks in OpenAI's format."""


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal

    def of(self, usage: Usage) -> Decimal:
        return (usage.prompt_tokens * self.input + usage.completion_tokens * self.output) / 10**6


FREE = Price(Decimal(0), Decimal(0))


@dataclass
class Model:
    name: str
    config: ModelConfig
    provider: Provider
    price: Price | None
    """None if unknown, which is not zero."""
    native_tools: bool | None

    async def has_native_tools(self) -> bool:
        """Unless the config says, Ollama is asked. Others have them until they refuse one."""
        if self.native_tools is None and (base := self.config.ollama_base):
            # If the server is down, the call itself will say so.
            with suppress(httpx.HTTPError, ValueError, KeyError):
                async with httpx.AsyncClient(timeout=10) as http:
                    name = self.config.id.partition("/")[2]
                    shown = await http.post(f"{base}/api/show", json={"model": name})
                self.native_tools = "tools" in shown.json()["capabilities"]
        return self.native_tools is not False


async def load(name: str, config: ModelConfig) -> Model:
    price: Price | None = FREE
    if config.id.startswith(IN_PROCESS):
        provider = _import(name, config.id.removeprefix(IN_PROCESS))
    else:
        # The import takes seconds, and health checks must be answered meanwhile.
        await asyncio.to_thread(pkgutil.resolve_name, "shunter.llm.litellm_provider")
        from .litellm_provider import LiteLlm

        provider = remote = LiteLlm(name, config)
        await remote.warm_up()
        price = FREE if config.ollama_base else remote.listed_price()
    if config.usd_per_million_input is not None and config.usd_per_million_output is not None:
        price = Price(config.usd_per_million_input, config.usd_per_million_output)
    return Model(name, config, provider, price, config.native_tools)


def _import(name: str, target: str) -> Provider:
    try:
        return cast(Provider, pkgutil.resolve_name(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise SetupError(
            f'models.{name}.id: can\'t import "{target}": {error}. Write "python/MODULE:OBJECT", '
            "with the module on PYTHONPATH."
        ) from None
