"""The protocols of the model endpoints: how each is read, written and listened in on."""

from . import anthropic, ollama, openai_chat, openai_other, responses
from .api import Api

APIS: dict[str, Api] = {
    api.path: api
    for api in (openai_chat.API, *openai_other.APIS, responses.API, anthropic.API, *ollama.APIS)
}
