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

from shunter.base.errors import SetupError
from shunter.config.models import ModelConfig
from shunter_schemas import Embedding, Json, Usage

from ..money.prices import Price
from . import ONLY_FOR_OLLAMA, Embedded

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


class LiteLlm:
    def __init__(self, name: str, config: ModelConfig, timeout: float) -> None:
        try:
            self._name, self._kind, *_ = litellm.get_llm_provider(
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
            "timeout": timeout + 5,  # Shunter's own limit on silence comes first.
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
        row = litellm.model_cost.get(self._config.id) or litellm.model_cost.get(self._name) or {}
        return _price(row)

    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        request = {k: v for k, v in request.items() if k not in ONLY_FOR_OLLAMA}
        reply: Any = await litellm.acompletion(
            **request, **self._options, stream=True, stream_options={"include_usage": True}
        )
        try:
            async for chunk in reply:
                yield _as_served(chunk, reply)
            if usage := reply.final_usage():
                yield {
                    "usage": usage.model_dump(
                        include={*Usage.model_fields, "prompt_tokens_details"}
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
