"""Routes for named actions. Each call is a task, which the route waits for."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request

from shunter.runtime import subjects
from shunter.runtime.asking import Unavailable, ask
from shunter.runtime.errors import Refused
from shunter.runtime.milestones import CLOSING
from shunter.runtime.parsing import parse_as
from shunter.runtime.stopping import stop
from shunter.runtime.tokens import TOO_LONG
from shunter_schemas import (
    ActionInput,
    ActionResult,
    ActionSubmission,
    ActionView,
    CancelTask,
    Event,
    Failure,
    Page,
    TaskCompleted,
    TaskFailed,
)

from .context import Bus, Client, Link, Who, body_of, hang_up, json_body, promptly, with_priority

router = APIRouter()

_STATUS_BY_CODE = {TOO_LONG: 400, "too_dear": 402}
_STATUS_BY_KIND = {"rate_limited": 429, "safety_blocked": 422, "over_budget": 402}


@router.get("/actions")
async def list_actions(who: Who, bus: Bus) -> Page[ActionView]:
    """What each action takes and gives."""
    return Page[ActionView](items=tuple(a.view for a in bus.admission.requests.actions.values()))


@router.post("/actions/{name}", openapi_extra=body_of(ActionInput))
async def run_action(
    client: Client,
    bus: Bus,
    name: str,
    request: Request,
    idempotency_key: Annotated[str | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> ActionResult:
    """Run an action. 400: bad input. 422: a safety block. 429: a rate limit. 502: no good reply."""
    try:
        given = parse_as(ActionInput, await json_body(request), '{"input": "Hello"}')
        submission = ActionSubmission.model_construct(
            **dict(with_priority(request, given)), action=name
        )
        async with promptly():
            key = idempotency_key or uuid.uuid4().hex
            id = await bus.admission.admit(client, submission, key, traceparent)
    except Refused as refusal:  # Here 422 stands for a safety block alone.
        raise Refused(400 if refusal.status == 422 else refusal.status, str(refusal)) from None

    ending = asyncio.create_task(_closing(bus, client, id))
    gone = asyncio.create_task(hang_up(request.receive))
    try:
        done, _ = await asyncio.wait([ending, gone], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(ending, gone)
    if ending not in done and not (idempotency_key or given.task_id):  # Nobody can ask again.
        with suppress(Unavailable):
            await ask(bus.log.nc, CancelTask(client=client, task=id))
    whose = {"X-Shunter-Task": id}
    match ending.result() if ending in done else None:
        case TaskCompleted(result=result):
            return ActionResult(result=result, task=id)
        case TaskFailed(failure=failure):
            raise HTTPException(_status(failure), failure.message, whose)
    raise HTTPException(409, f'Task "{id}" was cancelled.', whose)


async def _closing(bus: Link, client: str, id: str) -> Event:
    async with aclosing(bus.feed.follow(client, id, 0)) as entries:
        async for entry in entries:
            if subjects.type_of(entry.subject) in CLOSING:
                return (await bus.log.envelope(entry)).data
    raise Unavailable("The gateway is stopping.")


def _status(failure: Failure) -> int:
    return _STATUS_BY_CODE.get(failure.code or "") or _STATUS_BY_KIND.get(failure.kind, 502)
