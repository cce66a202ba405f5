"""The routes of Ollama's protocol."""

import hashlib
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from shunter.base.errors import Malformed
from shunter.bus.queries import ask
from shunter.calling.upload import Upload
from shunter.protocols import APIS
from shunter.protocols.ollama import BLOBS
from shunter_schemas import Json, ModelView, QueryOllama

from ..adapters import as_model
from ..auth.identity import Who
from ..auth.rights import Identity
from ..context import Bus, GatewayContext
from .bodies import body_of_call
from .calls import HEADERS, Caller, caller_of
from .dispatch import dispatch
from .listing import models_for
from .relay import Relay

router = APIRouter(tags=["Ollama's protocol"])

_Authorised = Annotated[Caller, Depends(caller_of)]
"""The caller of a route with parameters, which must be checked only after the caller is."""
_Digest = Annotated[str, Path(pattern=r"^sha256[:-][0-9a-fA-F]{64}$")]


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def greet() -> Response:
    """Programs look for these very words."""
    return PlainTextResponse("Ollama is running")


@router.post("/api/chat", openapi_extra=HEADERS)
async def chat(request: Request) -> Response:
    """Streams unless `stream` is false. Without messages, it loads or unloads the model."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["api/chat"], await body_of_call(request))


@router.post("/api/generate", openapi_extra=HEADERS)
async def generate(request: Request) -> Response:
    """Streams unless `stream` is false. Without a prompt, it loads or unloads the model."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["api/generate"], await body_of_call(request))


@router.post("/api/embed", openapi_extra=HEADERS)
async def embed(request: Request) -> Response:
    """The AI log gets the texts, and not the vectors."""
    caller = await caller_of(request)
    return await dispatch(caller, request, APIS["api/embed"], await body_of_call(request))


@router.post("/api/embeddings", openapi_extra=HEADERS)
async def embed_one(request: Request) -> Response:
    """Ollama's older route, for one text."""
    caller = await caller_of(request)
    return Relay(caller, APIS["api/embeddings"], await body_of_call(request))


@router.post("/api/pull", openapi_extra=HEADERS)
async def pull(request: Request) -> Response:
    """Pull a model to the server that has it, or else to the first server."""
    caller = await caller_of(request)
    return Relay(caller, APIS["api/pull"], await _about_a_model(request))


@router.post("/api/create", openapi_extra=HEADERS)
async def create(request: Request) -> Response:
    """Create a model on the server that has the one that it is made from, or else on the first."""
    caller = await caller_of(request)
    return Relay(caller, APIS["api/create"], await _about_a_model(request))


@router.post("/api/blobs/{digest}", openapi_extra=HEADERS)
async def upload_blob(caller: _Authorised, digest: _Digest) -> Response:
    """A file of any size for `create`, to the first server."""
    return Relay(caller, APIS[BLOBS], _about_a_blob("POST", digest), upload=Upload())


@router.head("/api/blobs/{digest}", openapi_extra=HEADERS)
async def find_blob(caller: _Authorised, digest: _Digest) -> Response:
    """Whether the first server has the file."""
    return Relay(caller, APIS[BLOBS], _about_a_blob("HEAD", digest))


@router.post("/api/copy", openapi_extra=HEADERS)
async def copy(request: Request) -> Response:
    """Gives a model another name on its server."""
    caller = await caller_of(request)
    body = await body_of_call(request)
    for field in ("source", "destination"):
        if not isinstance(body.get(field), str):
            raise Malformed(f"{field}: name a model.")
    names = {"source": body["source"][:400], "model": body["destination"][:400]}
    return Relay(caller, APIS["api/copy"], names)


@router.delete("/api/delete", openapi_extra=HEADERS)
async def delete(request: Request) -> Response:
    """Removes the model from its server."""
    caller = await caller_of(request)
    return Relay(caller, APIS["api/delete"], await _about_a_model(request))


@router.get("/api/tags")
async def list_models(who: Who, bus: Bus) -> Json:
    """The models that the caller may use, also by their names in Ollama; the tiers; and `auto`."""
    models = await models_for(who, bus)
    served = {each.ollama["model"]: each.ollama for each in models if each.ollama}
    others = (each for each in models if not {each.name, f"{each.name}:latest"} & set(served))
    return {"models": [*served.values(), *map(_entry, others)]}


@router.post("/api/show")
async def show(who: Who, bus: Bus, request: Request) -> Response:
    """What the model's Ollama says of it; for another server's model, what the config does."""
    body = await _about_a_model(request)
    if as_model.is_agent(bus, body["model"]):
        await as_model.checked_name(who, bus, body["model"])
        able = ["completion", "thinking", "vision"]
        return JSONResponse({"details": {}, "model_info": {}, "capabilities": able})
    return await _ask(who, bus, "show", body["model"], verbose=body.get("verbose") is True)


@router.get("/api/ps")
async def list_loaded(who: Who, bus: Bus) -> Response:
    """The models that the Ollama servers have loaded."""
    return await _ask(who, bus, "ps")


@router.get("/api/version")
async def get_version(who: Who, bus: Bus) -> Response:
    """The first Ollama's, as programs tell by it what they may send."""
    return await _ask(who, bus, "version")


async def _about_a_model(request: Request) -> Json:
    body = await body_of_call(request)
    older = body.pop("name", None)
    if not isinstance(name := body.get("model") or older, str):
        raise Malformed("model: name one.")
    return body | {"model": name[:400]}


def _about_a_blob(method: str, digest: str) -> Json:
    return {"model": digest, "method": method, "digest": digest}


async def _ask(
    who: Identity,
    bus: GatewayContext,
    route: Literal["version", "ps", "show"],
    model: str = "",
    verbose: bool = False,
) -> Response:
    query = QueryOllama(
        client=who.client, route=route, model=model, verbose=verbose, caller=who.principal
    )
    reply = await ask(bus.log.nc, query)
    return JSONResponse(reply.body, reply.status)


def _entry(model: ModelView) -> Json:
    """The `ollama` command needs a digest."""
    digest = hashlib.sha256(model.name.encode()).hexdigest()
    unknown = {"modified_at": "0001-01-01T00:00:00Z", "size": 0, "digest": digest, "details": {}}
    return (model.ollama or unknown) | {"name": model.name, "model": model.name}
