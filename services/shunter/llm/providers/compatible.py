"""An OpenAI-compatible server: llama.cpp, vLLM and their like."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from shunter.config.models import ModelConfig
from shunter.protocols.openai_chat import chunk_of, thinking_fields
from shunter.protocols.openai_other import INFILL, infill_chunk
from shunter_schemas import Embedding, Json

from ..openai_format import merged
from . import Embedded
from .server import HttpServer, ServerError

# For OpenAI's own models, behind whatever proxy, litellm knows which parameters each refuses.
_OWN_SERVER = re.compile(r"openai/(?!gpt-\d|o\d)")


def is_compatible(config: ModelConfig) -> bool:
    if config.backend or config.command:
        return True
    return bool(_OWN_SERVER.match(config.id) and (config.api_base or "").startswith("http://"))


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
        reply = await self._server.ask("embeddings", body)
        rows = sorted(reply["data"], key=lambda row: row["index"])
        tokens = (reply.get("usage") or {}).get("prompt_tokens")
        return Embedded([row["embedding"] for row in rows], tokens)

    def _body(self, request: Json) -> Json:
        body = {
            k: v for k, v in request.items() if k not in ("context", "think", "thinking_budget")
        }
        if "think" in request:
            body |= thinking_fields(request["think"], own_server=True)
        own = {"model": self._config.served_name, "stream": True}
        return (
            merged(self._config.options, body) | own | {"stream_options": {"include_usage": True}}
        )
