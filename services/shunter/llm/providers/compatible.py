"""An OpenAI-compatible server: llama.cpp, vLLM and their like."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

from shunter.config.models import ModelConfig
from shunter.protocols.openai_chat import chunk_of, thinking_fields
from shunter.protocols.openai_other import INFILL, infill_chunk
from shunter_schemas import Embedding, Json

from . import Embedded
from .openai_format import merged
from .server import QUESTION_SECONDS, UNANSWERED, HttpServer, ServerError

# For OpenAI's own models, behind whatever proxy, litellm knows which parameters each refuses.
_OWN_SERVER = re.compile(r"openai/(?!gpt-\d|o\d)")
_NOT_OPENAIS = ("context", "think", "thinking_budget", "defaults")


def is_compatible(config: ModelConfig) -> bool:
    if config.backend or config.command:
        return True
    return bool(_OWN_SERVER.match(config.id) and (config.api_base or "").startswith("http://"))


class Limits(NamedTuple):
    context: int | None = None
    slots: int | None = None


async def limits_of(server: HttpServer, name: str) -> Limits:
    """What llama.cpp or vLLM tells of a model that is loaded. Other servers tell nothing."""
    with suppress(*UNANSWERED, KeyError, TypeError):
        async with asyncio.timeout(QUESTION_SECONDS):
            props = await server.ask("../props", params={"model": name, "autoload": "false"})
        return Limits(props["default_generation_settings"]["n_ctx"], props["total_slots"])
    with suppress(*UNANSWERED, KeyError, TypeError):
        async with asyncio.timeout(QUESTION_SECONDS):
            models = (await server.ask("models"))["data"]
        return Limits({model["id"]: model for model in models}[name]["max_model_len"])
    return Limits()


class Compatible:
    def __init__(self, config: ModelConfig, server: HttpServer) -> None:
        self._config = config
        self._server = server

    def ignores(self, request: Json) -> list[str]:
        return [name for name in ("thinking_budget",) if name in request]

    def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        return self._server.documents("chat/completions", self._body(request))

    async def complete(self, request: Json) -> AsyncGenerator[Json, None]:
        body = self._body(request)
        if suffix := body.get("suffix"):  # llama.cpp takes one only on its own route.
            infill = body | {"input_prefix": body["prompt"], "input_suffix": suffix, "prompt": ""}
            try:
                async with aclosing(self._server.documents(INFILL, infill)) as documents:
                    async for document in documents:
                        yield document and infill_chunk(document)
                return
            except ServerError as error:
                if error.status_code != 404:
                    raise
        async with aclosing(self._server.documents("completions", body)) as documents:
            async for document in documents:
                yield document and chunk_of(document)

    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded:
        size = {"dimensions": how.dimensions} if how.dimensions else {}
        body = {"model": self._config.served_name, "input": texts, **size}
        try:
            reply = await self._server.ask("embeddings", body)
        except ServerError:
            if not (how.truncate and self._config.models_dir):
                raise
            reply = await self._server.ask("embeddings", body | {"input": await self._cut(texts)})
        rows = sorted(reply["data"], key=lambda row: row["index"])
        tokens = (reply.get("usage") or {}).get("prompt_tokens")
        return Embedded([row["embedding"] for row in rows], tokens)

    async def _cut(self, texts: list[str]) -> list[list[int]]:
        """llama.cpp refuses a text that Ollama would cut. The token that ends it is kept."""
        context = (await limits_of(self._server, self._config.served_name)).context or 0
        inputs = []
        for text in texts:
            reply = await self._server.ask("../tokenize", {"content": text, "add_special": True})
            *tokens, last = reply["tokens"]
            inputs.append([*tokens[: context - 2], last])
        return inputs

    def _body(self, request: Json) -> Json:
        body = {k: v for k, v in request.items() if k not in _NOT_OPENAIS}
        if "think" in request:
            body |= thinking_fields(request["think"], own_server=True)
        own = {"model": self._config.served_name, "stream": True}
        defaults = request.get("defaults", self._config.options)
        return merged(defaults, body) | own | {"stream_options": {"include_usage": True}}
