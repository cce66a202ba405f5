"""Decides whether an outside call goes to its server as it is, and by which route."""

from shunter.protocols import APIS
from shunter_schemas import LlmRequested

from ..catalog.models import Model

_OLLAMAS_V1 = {"chat/completions", "completions", "embeddings", "audio/transcriptions"}
_OLLAMAS_V1 |= {"responses", "messages"}


def passes_through(request: LlmRequested, model: Model) -> bool:
    """What can't be translated is left to a server that has a route for it."""
    assert request.outside
    if _speaks_its_protocol(request, model):
        return True
    untranslatable = request.outside.untranslatable is not None
    return goes_as_it_is_to_v1(request, model) or (
        untranslatable
        and model.config.backend == "llama.cpp"
        and request.outside.api in ("responses", "messages")
    )


def goes_as_it_is_to_v1(request: LlmRequested, model: Model) -> bool:
    """Ollama's own /v1 takes no load options, so it gets only what can't be translated."""
    assert request.outside
    api = APIS[request.outside.api]
    untranslatable = request.outside.untranslatable is not None or api.writer is None
    return bool(model.config.ollama_base) and untranslatable and api.path in _OLLAMAS_V1


def _speaks_its_protocol(request: LlmRequested, model: Model) -> bool:
    """A config that says `native_tools = false` asks for the tools to be put as a schema."""
    assert request.outside
    adapted = bool(request.chat.tools) and model.config.native_tools is False
    return APIS[request.outside.api].dialect.protocol in model.protocols and not adapted
