"""The route of the triggers. A signature stands in for the token."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from shunter.base.digests import id_from_key
from shunter.base.errors import NotFound, StateConflict
from shunter.base.parsing import parse_as
from shunter.bus.queries import request_timeout
from shunter_schemas import Id, Principal, Submission, Triggered
from shunter_schemas.callers import TRIGGER_PREFIX
from shunter_schemas.limits import MAX_BODY_BYTES

from ..context import Bus, raw_body
from .payloads import filled, why_ignored
from .senders import verified

router = APIRouter()


@router.post("/triggers/{name}", status_code=202, responses={200: {"model": Triggered}})
async def trigger(bus: Bus, name: Id, request: Request, response: Response) -> Triggered:
    """Take a signed webhook. 202: it has started a task, now or before. 200: it is ignored."""
    if (trigger := bus.config.triggers.get(name)) is None:
        raise NotFound(f'There is no trigger "{name}".')
    delivery = verified(trigger, request.headers, await raw_body(request, MAX_BODY_BYTES))
    if reason := why_ignored(trigger, delivery):
        response.status_code = 200
        return Triggered(ignored=reason)
    own = {k: filled(v, delivery.payload, marked=False) for k, v in trigger.metadata.items()}
    id = id_from_key(f"trigger/{name}/{delivery.id}")
    fields = trigger.model_dump(include={"project", "deadline", "max_cost_usd"}) | {
        "task_id": id,
        "text": filled(trigger.text, delivery.payload, marked=True),
        "context": bus.admission.requests.prompts.text("untrusted").strip(),
        "metadata": {"trigger": name, "event": delivery.event[:100], **own},
        "priority": "background",
        "untrusted": True,
    }
    caller = Principal(name=TRIGGER_PREFIX + name)
    with suppress(StateConflict):  # It has come before, and the trigger was edited since.
        async with request_timeout():
            await bus.admission.admit(
                trigger.client, parse_as(Submission, fields), id, None, caller
            )
    return Triggered(id=id)
