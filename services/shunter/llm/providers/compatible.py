"""An OpenAI-compatible server: llama.cpp, vLLM and their like."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from shunter.config.models import ModelConfig
from shunter_schemas import Embedding, Json

from . import ONLY_FOR_OLLAMA, Embedded
from .direct import Direct

# For OpenAI's own models, behind whatever proxy, litellm knows which parameters each refuses.
_OWN_SERVER = re.compile(r"openai/(?!gpt-\d|o\d)")


def is_compatible(config: ModelConfig) -> bool:
    return bool(_OWN_SERVER.match(config.id) and (config.api_base or "").startswith("http://"))


class Compatible(Direct):
    async def stream(self, request: Json) -> AsyncGenerator[Json, None]:
        body = {name: value for name, value in request.items() if name not in ONLY_FOR_OLLAMA}
        body |= {"model": self.config.served_name, "stream": True}
        body["stream_options"] = {"include_usage": True}
        async with aclosing(self.documents("chat/completions", body, b"data:")) as chunks:
            async for chunk in chunks:
                yield chunk

    async def embed(self, texts: list[str], how: Embedding, context: int | None) -> Embedded:
        size = {"dimensions": how.dimensions} if how.dimensions else {}
        body = {"model": self.config.served_name, "input": texts, **size}
        reply = await self.ask("embeddings", body)
        rows = sorted(reply["data"], key=lambda row: row["index"])
        tokens = (reply.get("usage") or {}).get("prompt_tokens")
        return Embedded([row["embedding"] for row in rows], tokens)
