"""The routes of OpenAI's Responses. Shunter keeps a response, so any model can continue it."""

import json
import re
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from nats import errors
from nats.js.errors import NotFoundError

from shunter.base.digests import digest
from shunter.base.errors import NotFound
from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.bus.queries import Unavailable
from shunter.protocols.openai_chat import openai_error
from shunter.protocols.responses import API, as_items
from shunter.protocols.responses_reply import response_of_item
from shunter_schemas import Json, Principal

from ..auth.identity import Who
from ..context import Bus, GatewayContext, request_timeout
from .calls import Calling, body_of_call
from .dispatch import dispatch

router = APIRouter(tags=["OpenAI's protocol"])

_LAST_EVENT = re.compile(rb"^data: ?(\{.*)", re.MULTILINE)


class _Store:
    """One caller's responses, each with all that led to it."""

    def __init__(self, bus: GatewayContext, client: str, owner: Principal | str) -> None:
        self._bodies = Bodies(bus.log.nc, streams.RESPONSES)
        self._client = client
        self._owner = owner if isinstance(owner, str) else [owner.key, owner.name]

    async def get(self, id: object) -> Json | None:
        with suppress(NotFoundError):
            async with request_timeout():
                return dict(json.loads(await self._bodies.get(self._name(id))))
        return None

    async def resolved(self, items: list[Any]) -> list[Any]:
        """With each `item_reference` replaced. One to a provider's own item is left to that."""
        outputs: dict[str, dict[str, Json]] = {}
        whole = []
        for item in items:
            if _is_reference(item) and (id := response_of_item(item["id"])):
                if id not in outputs:
                    output = ((await self.get(id)) or {}).get("response", {}).get("output", ())
                    outputs[id] = {each["id"]: each for each in output}
                if item["id"] not in outputs[id]:
                    raise NotFound(f'input: item "{item["id"]}" is unknown. {_unknown(id)}')
                whole.append(outputs[id][item["id"]])
            else:
                whole.append(item)
        return whole

    async def put(self, input: object, response: Json) -> None:
        record = json.dumps({"input": input, "response": response}).encode()
        async with request_timeout():
            await self._bodies.put_as(self._name(response["id"]), record)

    async def delete(self, id: str) -> None:
        async with request_timeout():
            await self._bodies.delete(self._name(id))

    def _name(self, id: object) -> str:
        return f"{self._client}/{digest([self._owner, id])}"


@router.post("/responses")
async def create_response(caller: Calling, request: Request) -> Response:
    """Unless `store` is false, the same key can continue the response for a day."""
    body = await body_of_call(request)
    owner = caller.job[0] if caller.job else caller.principal or ""
    store = _Store(caller.link, caller.client, owner)
    if previous := body.pop("previous_response_id", None):
        if (earlier := await store.get(previous)) is None:
            error = openai_error(400, _unknown(previous), "previous_response_not_found")
            return JSONResponse(error, 400)
        new = as_items(body.get("input") or [])
        history = [*earlier["input"], *earlier["response"]["output"]]
        body["input"] = [*history, *new] if isinstance(new, list) else new
    if isinstance(items := body.get("input"), list):
        body["input"] = await store.resolved(items)

    async def keep(end: bytes) -> None:
        # The reply is paid for, so the caller gets it even if it can't be kept.
        with suppress(ValueError, KeyError, Unavailable, errors.Error):
            events = _LAST_EVENT.findall(end) if API.dialect.streams(body) else []
            last = next((event for event in reversed(events) if b'"response"' in event), None)
            response = json.loads(last)["response"] if last else json.loads(end)
            await store.put(as_items(body.get("input") or []), response)

    return await dispatch(caller, request, API, body, None if body.get("store") is False else keep)


@router.get("/responses/{id}")
async def get_response(who: Who, bus: Bus, id: str) -> Json:
    """A response that the same key has made."""
    if (record := await _Store(bus, who.client, who.principal).get(id)) is None:
        raise NotFound(_unknown(id))
    return dict(record["response"])


@router.delete("/responses/{id}")
async def delete_response(who: Who, bus: Bus, id: str) -> Json:
    """It can no longer be continued. Its row in the AI log stays."""
    await get_response(who, bus, id)
    await _Store(bus, who.client, who.principal).delete(id)
    return {"id": id, "object": "response", "deleted": True}


def _is_reference(item: object) -> bool:
    """Its type may be left out."""
    if not (isinstance(item, dict) and "id" in item):
        return False
    return item.get("type") == "item_reference" or set(item) == {"id"}


def _unknown(id: object) -> str:
    return (
        f'There is no response "{str(id)[:80]}". One is kept for a day, for the key that made it.'
    )
