"""The routes of OpenAI's protocol, and of the servers that extend it."""

import base64
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from shunter.base.errors import Malformed, NotFound, suggest
from shunter.calling.names import model_named
from shunter.protocols import APIS
from shunter.protocols.openai_other import FORM, INFILL
from shunter_schemas import Json

from ..auth.identity import Who
from ..context import Bus
from .bodies import body_of_call, bytes_of_call
from .calls import AUTO, HEADERS, caller_of
from .dispatch import dispatch
from .listing import models_for
from .relay import Relay

router = APIRouter(tags=["OpenAI's protocol"])


@router.post("/chat/completions", openapi_extra=HEADERS)
async def complete_chat(request: Request) -> Response:
    """`model` is a model, a tier or `auto`. Over the budget, the status is 402."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["chat/completions"], await body_of_call(request))


@router.post("/completions", openapi_extra=HEADERS)
async def complete_text(request: Request) -> Response:
    """Continues `prompt`, up to `suffix` if there is one."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["completions"], await body_of_call(request))


@router.post("/embeddings", openapi_extra=HEADERS)
async def embed(request: Request) -> Response:
    """The AI log gets the texts, and not the vectors."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["embeddings"], await body_of_call(request))


@router.post("/rerank", openapi_extra=HEADERS)
async def rerank(request: Request) -> Response:
    """Rank documents with a model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["rerank"], await body_of_call(request))


@router.post("/infill", openapi_extra=HEADERS)
async def infill(request: Request) -> Response:
    """llama.cpp's route. A request without a `model` is routed."""
    caller = await caller_of(request)
    body = await body_of_call(request)
    return Relay(caller, APIS[INFILL], body | {"model": body.get("model") or AUTO})


@router.post("/audio/speech", openapi_extra=HEADERS)
async def speak(request: Request) -> Response:
    """Make speech with a free model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["audio/speech"], await body_of_call(request))


@router.post("/audio/transcriptions", openapi_extra=HEADERS)
async def transcribe(request: Request) -> Response:
    """Transcribe audio with a free model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["audio/transcriptions"], await _form(request))


@router.post("/audio/translations", openapi_extra=HEADERS)
async def translate(request: Request) -> Response:
    """Translate audio with a free model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["audio/translations"], await _form(request))


@router.post("/images/generations", openapi_extra=HEADERS)
async def generate_image(request: Request) -> Response:
    """Make an image with a free model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["images/generations"], await body_of_call(request))


@router.post("/images/edits", openapi_extra=HEADERS)
async def edit_image(request: Request) -> Response:
    """Change an image with a free model whose server has this route."""
    caller = await caller_of(request)
    return Relay(caller, APIS["images/edits"], await _form(request))


@router.get("/models")
async def list_models(who: Who, bus: Bus) -> Json:
    """The models that the caller may use, the tiers that are set, and `auto`."""
    return {"object": "list", "data": [_model(each.name) for each in await models_for(who, bus)]}


@router.get("/models/{name:path}")
async def get_model(who: Who, bus: Bus, name: str) -> Json:
    """One item of the list."""
    models = await models_for(who, bus)
    if model := model_named(name, models):
        return _model(model.name)
    known = suggest(name[:200], (model.name for model in models))
    raise NotFound(f'There is no model "{name[:200]}". {known}')


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "shunter"}


async def _form(request: Request) -> Json:
    async def content() -> AsyncGenerator[bytes, None]:
        yield await bytes_of_call(request)

    async def value_of(given: str | UploadFile) -> str | Json:
        if isinstance(given, str):
            return given
        data = base64.b64encode(await given.read()).decode()
        await given.close()
        return {"name": given.filename, "type": given.content_type, "data": data}

    try:
        form = await MultiPartParser(request.headers, content()).parse()
    except (MultiPartException, KeyError, ValueError) as error:
        raise Malformed(f"The body must be a multipart form: {error}") from None
    fields = [(name, await value_of(value)) for name, value in form.multi_items()]
    named = dict(fields)
    return {
        "model": named.get("model"),
        "prompt": prompt if isinstance(prompt := named.get("prompt"), str) else "",
        "stream": named.get("stream") == "true",
        FORM: [field for field in fields if field[0] != "model"],
    }
