"""Model servers, through litellm. This is the only module that imports it."""

import logging
import os
from collections.abc import AsyncGenerator
from decimal import Decimal
from typing import Any

# At import litellm would download two tables, and read a .env file from the current folder.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["LITELLM_MODE"] = "PRODUCTION"

import litellm

from shunter.runtime.config import ModelConfig
from shunter.runtime.errors import SetupError
from shunter_schemas import Json

from .models import Price

litellm.suppress_debug_info = True
litellm.disable_hf_tokenizer_download = True
logging.getLogger("LiteLLM").handlers.clear()  # Its lines reach ours, which hides keys.


class LiteLlm:
    def __init__(self, name: str, config: ModelConfig) -> None:
        if config.ollama_base:
            # For a model that it doesn't know, litellm asks the server, blocking the event loop.
            free = {"input_cost_per_token": 0, "output_cost_per_token": 0}
            litellm.model_cost[config.id] = {
                "litellm_provider": "ollama_chat",
                "mode": "chat",
                **free,
            }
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
        self._options = self._fixed_options()

    def _fixed_options(self) -> Json:
        config = self._config
        options: Json = {
            "model": config.id,
            "api_base": config.ollama_base or config.api_base,
            "api_key": config.api_key,
            "stream": True,
            "stream_options": {"include_usage": True},
            "timeout": config.timeout + 5,  # Shunter's own limit on silence comes first.
            "drop_params": True,
            # Shunter is the one retry layer, so that each request has its row in the AI log.
            "num_retries": 0,
            "max_retries": 0,
        }
        if self._kind == "openai" and config.api_base and not config.api_key:
            # The SDK insists on a key, and would send OPENAI_API_KEY to whatever server this is.
            options["api_key"] = "none"
        if config.ollama_base:
            # By default Ollama cuts a prompt that is too long, and answers as if nothing happened.
            options["extra_body"] = {"truncate": False}
            fixed = {"num_ctx": config.context, "keep_alive": config.keep_alive}
            options |= {key: value for key, value in fixed.items() if value is not None}
        return options

    def listed_price(self) -> Price | None:
        """The price in litellm's table, unless the model is served by somebody else."""
        if self._kind == "openai" and self._config.api_base:
            return None
        row = litellm.model_cost.get(self._config.id) or litellm.model_cost.get(self._name) or {}
        prices = [row.get(f"{side}_cost_per_token") for side in ("input", "output")]
        return None if None in prices else Price(*(Decimal(str(p)) * 10**6 for p in prices))

    async def warm_up(self) -> None:
        """litellm loads much of itself on the first call, which would delay the first task."""
        reply: Any = await litellm.acompletion(
            model="openai/gpt-4o",
            messages=[{"role": "user", "content": "warm"}],
            mock_response="up",
            stream=True,
        )
        async for _ in reply:
            pass

    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        if self._config.ollama_base and request.get("tool_choice") == "none":
            # Ollama has no tool_choice.
            request = {k: v for k, v in request.items() if k not in ("tools", "tool_choice")}
        reply: Any = await litellm.acompletion(**request, **self._options)
        try:
            async for chunk in reply:
                yield _as_served(chunk, reply)
        except Exception as error:
            # For a stream that merely ends, the chunks so far say best what is missing.
            if "Stream ended before a finish_reason" not in str(error):
                raise
        finally:
            await reply.aclose()


def _as_served(chunk: Any, reply: Any) -> Json:
    """A chunk, without two things that litellm makes up."""
    plain: Json = chunk.model_dump(exclude_none=True)
    # It writes the name that was asked for over the one that answered.
    plain["model"] = chunk.hidden_params.get("provider_response_model") or plain.get("model")
    # With some providers it gives the finish reason "stop" to a stream that broke off.
    if not (reply.received_finish_reason or reply.received_any_finish_reason):
        for choice in plain["choices"]:
            choice.pop("finish_reason", None)
    return plain
