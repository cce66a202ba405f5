"""The protocols of the model endpoints: how each is read, written and listened in on."""

from shunter_schemas import Chat, Json, LlmRequested

from . import anthropic, ollama, openai_chat, openai_other, responses
from .api import Api
from .reading import for_the_log, read

APIS: dict[str, Api] = {
    api.path: api
    for api in (openai_chat.API, *openai_other.APIS, responses.API, anthropic.API, *ollama.APIS)
}


def with_chat(request: LlmRequested, body: Json) -> LlmRequested:
    """An outside call's request, with what its body says as a plain chat."""
    assert request.outside
    reading = read(APIS[request.outside.api].request, body)
    outside = request.outside.model_copy(update={"untranslatable": reading.problem})
    return request.model_copy(update={"chat": for_the_log(reading.chat), "outside": outside})


def as_logged(request: LlmRequested) -> LlmRequested:
    if request.outside and request.outside.textless:
        return request.model_copy(update={"chat": Chat(messages=())})
    return request
