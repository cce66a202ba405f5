"""Chooses how an outside call reaches its model, and refuses one that can't."""

from shunter.prompting.prompts import Prompts
from shunter.protocols import APIS
from shunter_schemas import LlmRequested

from ..calls.attempt import Exchange
from ..catalog.models import Model
from ..faults import refused
from ..providers import Completer, Embedder
from .bodies import body_to_send
from .loading import Loading
from .pass_through import PassThrough
from .responder import Call
from .routes import passes_through
from .translation import translation_of


async def check(request: LlmRequested, model: Model) -> None:
    """Raise a Fault if the model can't serve the call, before that has to wait."""
    assert request.outside
    api, chat, name = APIS[request.outside.api], request.chat, f'Model "{model.name}"'
    if api.action == "audio" and not model.free:
        raise refused("unpriced", f"{name} is paid, and no budget can cover audio by its tokens.")
    if request.action == "unload" and not (model.config.ollama_base or model.config.swappable):
        raise refused("unsupported", f"{name} is on a server that can't unload it.")
    if passes_through(request, model):
        return
    cannot_embed = chat.embedding and not isinstance(model.provider, Embedder)
    cannot_complete = chat.completion and not isinstance(model.provider, Completer)
    if api.writer is None or cannot_embed or cannot_complete:
        route = api.path.removeprefix("../")
        raise refused("unsupported", f"{name} is on a server that has nothing like {route}.")
    if problem := request.outside.untranslatable:
        raise refused("untranslatable", f"{problem} {name} speaks another protocol.")


async def exchange_for(call: Call, prompts: Prompts) -> Exchange:
    direct = passes_through(call.request, call.model)
    if call.request.action == "unload" or (call.request.action == "load" and not direct):
        return Loading(call)
    if not direct:
        return await translation_of(call, prompts)
    body, ignored = await body_to_send(call)
    return PassThrough(call, body, ignored)
