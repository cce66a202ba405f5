"""Cloud providers and all other servers, through litellm. No other module imports it."""

import logging
import os
import re
from collections.abc import AsyncGenerator
from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any, cast

# At import litellm would download two tables, and read a .env file from the current folder.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

import litellm
from litellm.litellm_core_utils.core_helpers import _FINISH_REASON_MAP
from litellm.llms.anthropic.common_utils import AnthropicModelInfo

from shunter.base.errors import SetupError
from shunter.config.models import ModelConfig
from shunter.protocols.reading import SAMPLERS
from shunter_schemas import Embedding, Json, Usage

from ..money.prices import Price
from . import Embedded
from .openai_format import merged
from .server import HttpServer

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
logging.getLogger("LiteLLM").handlers.clear()  # Its lines reach ours, which hides keys.
# It would report these endings as "stop", and so make half a reply a whole one.
cast(Json, _FINISH_REASON_MAP).update(
    dict.fromkeys(["error", "ERROR", "network_error", "MALFORMED_RESPONSE"], "error"),
    **dict.fromkeys(
        ["malformed_call", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"], "malformed_call"
    ),
)


_SPEAK_OPENAI = ("openrouter", "deepseek", "mistral", "groq", "xai", "together_ai", "hosted_vllm")
_ALWAYS = ("messages", "context", "defaults")
_OURS = ("think", "thinking_budget", "top_k", *SAMPLERS)
"""The fields that OpenAI lacks, which litellm would pass on to a provider that refuses them."""


class LiteLlm:
    times_itself = True

    def __init__(self, name: str, config: ModelConfig, timeout: float) -> None:
        try:
            self._name, self._kind, self._key, self._base = litellm.get_llm_provider(
                config.id, api_base=config.api_base
            )
        except litellm.exceptions.BadRequestError:
            raise SetupError(
                f'models.{name}.id: "{config.id}" names no provider. Start it with one, as in '
                '"ollama_chat/NAME", "anthropic/NAME", or "openai/NAME" with an api_base.'
            ) from None
        self._config = config
        self._options = self._fixed_options(timeout)

    def _fixed_options(self, timeout: float) -> Json:
        config = self._config
        options: Json = {
            "model": config.id,
            "api_base": config.api_base,
            "api_key": config.api_key,
            "timeout": timeout,  # For each read. Only that sees the pings, which litellm drops.
            "drop_params": True,
            # Shunter is the one retry layer, so that each request has its row in the AI log.
            "num_retries": 0,
            "max_retries": 0,
        }
        if self._kind == "openai" and config.api_base and not config.api_key:
            # The SDK insists on a key, and would send OPENAI_API_KEY to whatever server this is.
            options["api_key"] = "none"
        return options

    def listed_price(self) -> Price | None:
        """The price in litellm's table, unless the model is served by somebody else."""
        if self._kind == "openai" and self._config.api_base:
            return None
        return _price(self._row)

    @property
    def _row(self) -> Json:
        return litellm.model_cost.get(self._config.id) or litellm.model_cost.get(self._name) or {}

    def own_api(self) -> tuple[HttpServer, set[str]] | None:
        """The provider's server and its protocols, if callers of the model endpoints speak one."""
        kind, base = self._kind, self._config.api_base
        key = self._options["api_key"] or self._key or os.environ.get(f"{kind.upper()}_API_KEY")
        if kind == "anthropic":
            url = str(AnthropicModelInfo.get_api_base(base)).rstrip("/")
            root = url.removesuffix("/messages").removesuffix("/v1")
            return HttpServer(f"{root}/v1", key, "x-api-key"), {"anthropic"}
        if kind == "openai":
            protocols = {"openai"} if base else {"openai", "responses"}
            return HttpServer(str(litellm.OpenAIGPTConfig.get_api_base(base)), key), protocols
        if kind == "openrouter":
            base = base or os.environ.get("OPENROUTER_API_BASE") or "https://openrouter.ai/api/v1"
        if kind in _SPEAK_OPENAI and (base := base or self._base):
            return HttpServer(base, key), {"openai"}
        return None

    def ignores(self, request: Json) -> list[str]:
        known = {*(litellm.get_supported_openai_params(self._name, self._kind) or ()), *_ALWAYS}
        if "reasoning_effort" in known:
            known |= {"think", "thinking_budget"} if "thinking" in known else {"think"}
        if self._kind in ("anthropic", "gemini", "openrouter"):
            known.add("top_k")
        if self._config.is_claude and "temperature" in request:
            known.discard("top_p")  # It refuses the two together.
        return [name for name in request if name not in known]

    def _parameters(self, request: Json) -> Json:
        ignored = set(self.ignores(request)) & {*_OURS, "top_p"}
        given = {
            name: value
            for name, value in request.items()
            if name not in {*ignored, "context", "defaults"}
        }
        think, budget = given.pop("think", None), given.pop("thinking_budget", None)
        if budget:
            given["thinking"] = {"type": "enabled", "budget_tokens": budget}
        elif think:
            given["reasoning_effort"] = "medium" if think is True else think
        elif think is False and (
            self._kind == "gemini" or self._row.get("supports_none_reasoning_effort")
        ):
            given["reasoning_effort"] = "none"  # The others either don't think unasked, or must.
        return merged(request.get("defaults", self._config.options), given) | self._options

    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        usage = {} if self._config.is_mistral else {"stream_options": {"include_usage": True}}
        reply: Any = await litellm.acompletion(**self._parameters(request), stream=True, **usage)
        try:
            async for chunk in reply:
                yield _as_served(chunk, reply)
            if usage := reply.final_usage():
                yield {
                    "usage": usage.model_dump(
                        include={
                            *Usage.model_fields,
                            "prompt_tokens_details",
                            "completion_tokens_details",
                        }
                    )
                }
        except Exception as error:
            # For a stream that merely ends, the chunks so far say best what is missing.
            if "a streaming error - finish_reason: error" in str(error):
                yield {"choices": [{"delta": {}, "finish_reason": "error"}]}
            elif "Stream ended before a finish_reason" not in str(error):
                raise
        finally:
            await reply.aclose()

    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded:
        size = {"dimensions": how.dimensions} if how.dimensions else {}
        # With `drop_params`, a size that litellm doesn't expect of this model would be left out.
        reply: Any = await litellm.aembedding(
            input=texts, **size, allowed_openai_params=list(size), **self._options
        )
        rows = sorted(reply.data, key=lambda row: row["index"])
        return Embedded(
            [row["embedding"] for row in rows], reply.usage and reply.usage.prompt_tokens
        )


def retirement_of(id: str) -> date | None:
    """The day on which the provider ends this model, if litellm's table has one."""
    row = litellm.model_cost.get(id) or litellm.model_cost.get(id.partition("/")[2]) or {}
    return date.fromisoformat(day) if (day := row.get("deprecation_date")) else None


async def warm_up() -> None:
    """litellm loads much of itself on the first call, which would delay the first task."""
    reply: Any = await litellm.acompletion(
        model="openai/gpt-4o",
        messages=[{"role": "user", "content": "warm"}],
        mock_response="up",
        stream=True,
    )
    async for _ in reply:
        pass


def _price(row: Json, suffix: str = "") -> Price | None:
    prices = [row.get(f"{side}_cost_per_token{suffix}") for side in ("input", "output")]
    if row.get("mode") == "embedding":
        prices[1] = 0
    if None in prices:
        return None
    input, output = map(_per_million, prices)
    cached, write = (
        row.get(f"cache_{use}_input_token_cost{suffix}") for use in ("read", "creation")
    )
    price = Price(
        input, output, None, cached and _per_million(cached), write and _per_million(write)
    )
    for key in () if suffix else row:
        step = re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key)
        if step and (above_threshold := _price(row, step[1])):
            return replace(price, above=(int(step[2]) * 1000, above_threshold))
    return price


def _per_million(per_token: object) -> Decimal:
    return Decimal(str(per_token)) * 10**6


def _as_served(chunk: Any, reply: Any) -> Json:
    """A chunk, without three things that litellm makes up."""
    # If the server reports no usage, it counts tokens itself.
    plain: Json = chunk.model_dump(exclude_none=True, exclude={"usage"})
    # It writes the name that was asked for over the one that answered.
    plain["model"] = chunk.hidden_params.get("provider_response_model") or plain.get("model")
    # With some providers it gives the finish reason "stop" to a stream that broke off.
    if not (reply.received_finish_reason or reply.received_any_finish_reason):
        for choice in plain["choices"]:
            choice.pop("finish_reason", None)
    return plain
