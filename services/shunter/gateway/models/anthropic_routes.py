"""The routes of Anthropic's protocol."""

from fastapi import APIRouter, Request, Response

from shunter.prompting.tokens import likely_tokens
from shunter.protocols.anthropic import API
from shunter.protocols.reading import read
from shunter_schemas import Json

from .bodies import body_of_call
from .calls import HEADERS, caller_of
from .dispatch import dispatch

router = APIRouter(tags=["Anthropic's protocol"])


@router.post("/messages", openapi_extra=HEADERS)
async def create_message(request: Request) -> Response:
    """`model` is a model, a tier or `auto`. Over the budget, the status is 402."""
    caller = await caller_of(request)
    return await dispatch(caller, request, API, await body_of_call(request))


@router.post("/messages/count_tokens", openapi_extra=HEADERS)
async def count_tokens(request: Request) -> Json:
    """An estimate, from the prompt's size."""
    await caller_of(request)
    return {"input_tokens": likely_tokens(read(API.request, await body_of_call(request)).chat)}
