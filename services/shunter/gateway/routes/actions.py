"""Routes for named actions. Each call is a task, which the route waits for."""

import uuid
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request

from shunter.base.disconnects import Disconnected, unless_disconnected
from shunter.base.errors import Invalid, Malformed
from shunter.base.parsing import parse_as
from shunter.bus import subjects
from shunter.bus.milestones import CLOSING
from shunter.bus.queries import Unavailable, ask, request_timeout
from shunter.prompting.tokens import TOO_LONG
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

from ..auth.identity import Client, Who, with_priority
from ..context import Bus, GatewayContext, body_of, json_body

router = APIRouter()

_STATUS_BY_CODE = {TOO_LONG: 400, "too_dear": 402}
_STATUS_BY_KIND = {"rate_limited": 429, "safety_blocked": 422, "over_budget": 402}


@router.get("/actions")
async def list_actions(who: Who, bus: Bus) -> Page[ActionView]:
    """The named actions, each with its input, variables and reply."""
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
        async with request_timeout():
            key = idempotency_key or uuid.uuid4().hex
            id = await bus.admission.admit(
                client, submission, key, traceparent, request.state.who.principal
            )
    except Invalid as refusal:  # Here 422 stands for a safety block alone.
        raise Malformed(str(refusal)) from None

    try:
        closing = await unless_disconnected(request.receive, _closing(bus, client, id))
    except Disconnected:
        closing = None
        if not (idempotency_key or given.task_id):  # Nobody can ask again.
            with suppress(Unavailable):
                await ask(bus.log.nc, CancelTask(client=client, task=id))
    whose = {"X-Shunter-Task": id}
    match closing:
        case TaskCompleted(result=result):
            return ActionResult(result=result, task=id)
        case TaskFailed(failure=failure):
            raise HTTPException(_status(failure), failure.message, whose)
    raise HTTPException(409, f'Task "{id}" was cancelled.', whose)


async def _closing(bus: GatewayContext, client: str, id: str) -> Event:
    async with aclosing(bus.feed.follow(client, id, 0, live=False)) as entries:
        async for entry in entries:
            if subjects.type_of(entry.subject) in CLOSING:
                return (await bus.log.envelope(entry)).data
    raise Unavailable("The gateway is stopping.")


def _status(failure: Failure) -> int:
    return _STATUS_BY_CODE.get(failure.code or "") or _STATUS_BY_KIND.get(failure.kind, 502)
