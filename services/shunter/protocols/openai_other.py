"""The other routes of OpenAI-compatible servers, such as embeddings, audio and images."""

import base64
import struct
from typing import Annotated, Any, Literal

from pydantic import Field

from shunter.base.text import as_text
from shunter_schemas import PROGRAM_TURN, Chat, Completion, Embedding, Json, Message, Response

from . import reading
from .api import Api, Writer, chunk
from .openai_chat import ChatWriter, OpenAi, Samplers, chunk_of, reported_usage, usage_of
from .reading import Limit, Positive, Request, Texts


def chat_of(*texts: str, **more: Any) -> Chat:
    return Chat(messages=tuple(Message(role="user", content=text) for text in texts), **more)


class _CompletionRequest(Request, Samplers):
    essential = ("n", "best_of", "logprobs", "logit_bias", "echo", "grammar", "json_schema")
    silent = ("stream_options",)

    prompt: Annotated[Texts, Field(min_length=1, max_length=1)]
    suffix: str | None = None
    max_tokens: Limit = None

    def chat(self) -> Chat:
        completion = Completion(suffix=self.suffix or None)
        return chat_of(*self.prompt, completion=completion, sampling=reading.sampling(self))


class _CompletionWriter(ChatWriter):
    prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def choice(self, field: str, said: Json) -> Json:
        return {"index": 0, "text": said.get("content") or "", "logprobs": None}


class _EmbeddingRequest(Request):
    input: Annotated[Texts, Field(min_length=1)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Positive | None = None

    def chat(self) -> Chat:
        return chat_of(*self.input, embedding=Embedding(dimensions=self.dimensions))


class _EmbeddingWriter(Writer):
    def vectors(self, vectors: list[list[float]], response: Response) -> Json:
        def encoded(vector: list[float]) -> Any:
            if self.body.get("encoding_format") != "base64":
                return vector
            return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

        data = [
            {"object": "embedding", "index": index, "embedding": encoded(vector)}
            for index, vector in enumerate(vectors)
        ]
        return {"object": "list", "model": self.model, "data": data} | usage_of(response.usage)


class _RerankRequest(Request):
    query: str
    documents: list[Any] = []

    def chat(self) -> Chat:
        return chat_of(*map(as_text, self.documents), self.query)


class _InfillRequest(Request):
    input_prefix: str = ""
    input_suffix: str = ""
    prompt: str = ""

    def chat(self) -> Chat:
        return chat_of(
            self.input_prefix + self.prompt, completion=Completion(suffix=self.input_suffix)
        )


def infill_chunk(document: Json) -> Json:
    """llama.cpp's own format."""
    ending = "length" if document.get("stop_type") == "limit" else "stop"
    said = chunk(ending if document.get("stop") else None, content=document.get("content"))
    return said | {"model": document.get("model"), "usage": reported_usage(document)}


class _MediaRequest(Request):
    input: str = ""
    prompt: str = ""

    def chat(self) -> Chat:
        return chat_of(self.input or self.prompt)


def _transcript(document: Json) -> Json:
    return chunk(content=document.get("text"))


INFILL = "../infill"  # llama.cpp has it beside /v1.
_TRANSCRIPTS = ("audio/transcriptions", "audio/translations")
UPLOADS = (*_TRANSCRIPTS, "images/edits")
"""Their bodies are forms. Under `FORM`, each field is its name and text, or its name and a file."""
FORM = "form"

_OPENAI = OpenAi()
APIS = (
    Api("completions", _OPENAI, "complete", _CompletionRequest, _CompletionWriter, chunk_of),
    Api("embeddings", _OPENAI, "embed", _EmbeddingRequest, _EmbeddingWriter, chunk_of),
    Api("rerank", _OPENAI, "rerank", _RerankRequest, None, chunk_of),
    Api(INFILL, _OPENAI, "complete", _InfillRequest, None, infill_chunk),
    Api("audio/speech", _OPENAI, "audio", _MediaRequest),
    *(Api(path, _OPENAI, "audio", _MediaRequest, None, _transcript) for path in _TRANSCRIPTS),
    Api("images/generations", _OPENAI, "image", _MediaRequest),
    Api("images/edits", _OPENAI, "image", _MediaRequest),
    Api(PROGRAM_TURN, _OPENAI, PROGRAM_TURN, _MediaRequest),
)
