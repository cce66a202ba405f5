"""The routes of OpenAI's Responses. Shunter keeps a response, so any model can continue it."""

import json
import re
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from nats import errors

from shunter.base.errors import NotFound, TooLarge
from shunter.bus.queries import Unavailable, request_timeout
from shunter.protocols.openai_chat import openai_error
from shunter.protocols.responses import API, as_items
from shunter.protocols.responses_reply import response_of_item
from shunter.stores.responses import Responses, StoredResponse
from shunter_schemas import Json
from shunter_schemas.limits import MAX_CALL_BYTES, MB

from ..auth.identity import Who
from ..context import Bus
from .bodies import body_of_call
from .byte_budget import share_of
from .calls import HEADERS, caller_of
from .dispatch import dispatch

router = APIRouter(tags=["OpenAI's protocol"])

_LAST_EVENT = re.compile(rb"^data: ?(\{.*)", re.MULTILINE)


@router.post("/responses", openapi_extra=HEADERS)
async def create_response(request: Request) -> Response:
    """Create a response. Unless `store` is false, the same key can continue it for a day."""
    caller = await caller_of(request)
    body = await body_of_call(request)
    owner = caller.job[0] if caller.job else caller.principal or ""
    store, previous = Responses(caller.link.log, caller.client, owner), None
    if isinstance(body.get("input"), list):
        body["input"] = await _resolved(store, body["input"])
    new = as_items(body.get("input") or [])
    if id := body.pop("previous_response_id", None):
        async with request_timeout():
            previous = await store.get(id)
        history = await _history(request, store, previous) if previous else None
        if history is None:
            return JSONResponse(openai_error(400, _unknown(id), "previous_response_not_found"), 400)
        body["input"] = [*history, *new] if isinstance(new, list) else new

    async def keep(scope: str, end: bytes) -> None:
        # The reply is paid for, so the caller gets it even if it can't be kept.
        with suppress(ValueError, KeyError, Unavailable, errors.Error):
            events = _LAST_EVENT.findall(end) if API.dialect.streams(body) else []
            last = next((event for event in reversed(events) if b'"response"' in event), None)
            response = json.loads(last)["response"] if last else json.loads(end)
            stored = StoredResponse(input=new, response=response, scope=scope)
            async with request_timeout():
                await store.put(response["id"], stored.following(previous) if previous else stored)

    is_kept = body.get("store") is not False and not caller.textless
    return await dispatch(caller, request, API, body, keep if is_kept else None)


@router.get("/responses/{id}")
async def get_response(who: Who, bus: Bus, id: str) -> Json:
    """A response that the same key has made."""
    async with request_timeout():
        stored = await Responses(bus.log, who.client, who.principal).get(id)
    if stored is None or stored.response is None:
        raise NotFound(_unknown(id))
    return stored.response


@router.delete("/responses/{id}")
async def delete_response(who: Who, bus: Bus, id: str) -> Json:
    """Delete a response, so that it can't be continued. Its row in the AI log stays."""
    await get_response(who, bus, id)
    async with request_timeout():
        await Responses(bus.log, who.client, who.principal).delete(id)
    return {"id": id, "object": "response", "deleted": True}


async def _history(request: Request, store: Responses, last: StoredResponse) -> list[Any] | None:
    if (size := last.chain_bytes) > MAX_CALL_BYTES:
        limit = f"the limit of {MAX_CALL_BYTES // MB} MB"
        raise TooLarge(f"The responses that led to this one are larger than {limit}.")
    await share_of(request).add(size)
    async with request_timeout():
        return await store.history(last)


async def _resolved(store: Responses, items: list[Any]) -> list[Any]:
    """The items, with each `item_reference` replaced, unless it names a provider's own item."""
    outputs: dict[str, dict[str, Json]] = {}
    whole = []
    for item in items:
        if _is_reference(item) and (id := response_of_item(item["id"])):
            if id not in outputs:
                async with request_timeout():
                    stored = await store.get(id)
                output = stored.response["output"] if stored and stored.response else ()
                outputs[id] = {each["id"]: each for each in output}
            if item["id"] not in outputs[id]:
                raise NotFound(f'input: item "{item["id"]}" is unknown. {_unknown(id)}')
            whole.append(outputs[id][item["id"]])
        else:
            whole.append(item)
    return whole


def _is_reference(item: object) -> bool:
    """Whether the item is an `item_reference`, whose type may be left out."""
    if not (isinstance(item, dict) and "id" in item):
        return False
    return item.get("type") == "item_reference" or set(item) == {"id"}


def _unknown(id: object) -> str:
    rule = "One is kept for a day, for the key that made it, unless log_call_text is off."
    return f'There is no response "{str(id)[:80]}". {rule}'
