"""The context that a call asks Ollama for. Unless somebody has chosen one, the server does."""

from shunter.config.models import LEAST_OLLAMA_CONTEXT
from shunter.prompting.tokens import cautious_tokens
from shunter_schemas import LlmRequested

from ..catalog.models import Model
from ..gpu.instances import LoadRequest
from ..inbound.routes import goes_as_it_is_to_v1

_ROOM_FOR_A_REPLY = 1024


async def load_request(request: LlmRequested, model: Model) -> LoadRequest:
    config, outside = model.config, request.outside
    if not config.ollama_base:
        return LoadRequest()
    if outside and goes_as_it_is_to_v1(request, model):
        return LoadRequest(exact=True)
    options = dict(outside.load_options) if outside else {}
    asked = options.pop("num_ctx", None)
    if asked is not None or config.context:
        num_ctx = max(asked or 1, config.context or 1)
        return LoadRequest(num_ctx, tuple(sorted(options.items())))
    if (outside and not request.job) or config.in_ollamas_cloud:
        return LoadRequest(None, tuple(sorted(options.items())))
    return await _for_task(request, model)


async def may_be_cut(request: LlmRequested, model: Model) -> bool:
    """Whether Ollama may drop the start of an outside call's prompt, as it would without Shunter.

    It may not if only the config's `context` leaves too little room, as nothing would show that.
    """
    assert request.outside
    if (
        model.context_key is None
        or model.config.context is None
        or "num_ctx" in request.outside.load_options
    ):
        return True
    return model.config.context >= await model.context_of_its_own()


async def _for_task(request: LlmRequested, model: Model) -> LoadRequest:
    """Shunter is the caller here, and asks for a larger context only for a prompt that needs it."""
    own = await model.context_of_its_own()
    tokens = cautious_tokens(request.chat, above=min(own, LEAST_OLLAMA_CONTEXT) - _ROOM_FOR_A_REPLY)
    enough = LEAST_OLLAMA_CONTEXT
    while enough < tokens + _ROOM_FOR_A_REPLY:
        enough *= 2
    if tokens + _ROOM_FOR_A_REPLY <= own:
        num_ctx, enough = None, min(enough, own)
    else:
        num_ctx = enough
    # Without a queue, only the server knows of a load that would do.
    if not model.config.swappable and (loaded := await model.loaded_context() or 0) >= enough:
        return LoadRequest(loaded)
    return LoadRequest(num_ctx, enough=enough)
