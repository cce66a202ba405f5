"""Chooses how an outside call reaches its model, and refuses one that can't."""

from shunter.config.programs import ProgramModel
from shunter.prompting.prompts import Prompts
from shunter.protocols import APIS
from shunter_schemas import PROGRAM_TURN, LlmRequested

from ..calls.attempt import Exchange
from ..catalog.models import Model
from ..faults import refused
from ..providers import Completer, Embedder
from .bodies import body_to_send
from .loading import Loading
from .pass_through import PassThrough
from .program_turn import ProgramTurn
from .responder import Call
from .routes import passes_through
from .translation import translation_of


async def check(request: LlmRequested, model: Model) -> None:
    """Raise a Fault if the model can't serve the call, before that has to wait."""
    assert request.outside
    api, chat, name = APIS[request.outside.api], request.chat, f'Model "{model.name}"'
    is_program = isinstance(model.config, ProgramModel)
    if is_program and request.action not in (PROGRAM_TURN, "load", "unload"):
        raise refused("unsupported", f'"{model.name}" is a program. Use it on its own port.')
    if is_program:
        return
    if api.action in ("audio", "image") and not model.free:
        media = "audio" if api.action == "audio" else "images"
        raise refused("unpriced", f"{name} is paid, and no budget can cover {media} by its tokens.")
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
    if call.request.action == PROGRAM_TURN:
        return ProgramTurn(call)
    direct = passes_through(call.request, call.model)
    if call.request.action == "unload" or (call.request.action == "load" and not direct):
        return Loading(call)
    if not direct:
        return await translation_of(call, prompts)
    body, ignored = await body_to_send(call)
    return PassThrough(call, body, ignored)
