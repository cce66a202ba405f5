"""Routes for tasks, and for the AI log."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from sse_starlette import EventSourceResponse

from shunter.base.parsing import parse_as
from shunter.bus import subjects
from shunter.bus.log import Entry
from shunter.bus.milestones import CLOSING, milestones
from shunter.bus.queries import ask, request_timeout
from shunter.bus.records import has_ended, record_of
from shunter_schemas import (
    AiLogFilter,
    AiLogItem,
    Deletion,
    Id,
    ListAiLog,
    ListTasks,
    NewFork,
    NewMessage,
    Page,
    Submission,
    Submitted,
    TaskFilter,
    TaskView,
)
from shunter_schemas.ids import Scope

from .. import deletion, forks
from ..auth.identity import Client, Who, with_priority
from ..context import Bus, body_of, json_body
from ..tasks import cancel, events_of_task, no_such_task, record_of_task, steer, view_of
from .events import After, Batches, stream

router = APIRouter()


@router.post("/tasks", status_code=202, openapi_extra=body_of(Submission))
async def submit_task(
    who: Who,
    bus: Bus,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Submitted:
    """Submit a task. The same `task_id`, or the same `Idempotency-Key`, never runs twice."""
    submission = with_priority(request, parse_as(Submission, await json_body(request)))
    async with request_timeout():
        key = idempotency_key or uuid.uuid4().hex
        id = await bus.admission.admit(who.client, submission, key, traceparent, who.principal)
    response.headers["Location"] = f"/v1/tasks/{id}"
    return Submitted(id=id)


@router.get("/tasks")
async def list_tasks(
    client: Client, bus: Bus, which: Annotated[TaskFilter, Query()]
) -> Page[TaskView]:
    """Tasks, newest first. The list follows the log by a moment, and needs PostgreSQL."""
    return await ask(bus.log.nc, ListTasks(client=client, **dict(which)))


@router.get("/tasks/{id}")
async def get_task(client: Client, bus: Bus, id: Id) -> TaskView:
    """A task's state, read from its events."""
    return await view_of(bus.log, client, id)


@router.get("/tasks/{id}/events", response_class=EventSourceResponse)
async def follow_task(
    client: Client,
    bus: Bus,
    id: Id,
    after: After,
    follow: Annotated[bool, Query(description="False: only the lasting events so far.")] = True,
) -> Response:
    """A task's events from its beginning. The stream ends after the closing event."""
    after = after or 0
    async with request_timeout():
        if follow and (await milestones(bus.log, client, id)).open:
            return stream(bus.log, bus.feed.batches(client, id, after), after, until=CLOSING)
        entries = await record_of_task(bus.log, client, id)
    if any(e.seq <= after and subjects.type_of(e.subject) in CLOSING for e in entries):
        return Response(status_code=204)  # This is what stops an EventSource from reconnecting.
    if follow and not await bus.log.retired(client, id):  # Its deltas may still be there.
        return stream(bus.log, bus.feed.batches(client, id, after), after, until=CLOSING)
    return stream(bus.log, _past(entries, after), after, until=CLOSING if follow else ())


@router.post("/tasks/{id}/fork", status_code=202, openapi_extra=body_of(NewFork))
async def fork_task(
    who: Who,
    bus: Bus,
    id: Id,
    request: Request,
    idempotency_key: Annotated[str | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Submitted:
    """A new task, which reuses what this one had recorded by the sequence `at`, and goes on."""
    new = parse_as(NewFork, await json_body(request), '{"at": 42}')
    events = await events_of_task(bus.log, who.client, id)
    async with request_timeout():
        key = idempotency_key or uuid.uuid4().hex
        return Submitted(id=await forks.admit(who, bus, events, new, key, traceparent))


@router.delete("/tasks/{id}", status_code=202)
async def delete_task(client: Client, bus: Bus, id: Scope) -> Deletion:
    """Erase an ended task, and name its copies. It is 404 some seconds later; its id stays used.

    The id may be the scope of a call from the model endpoints, as in `X-Shunter-Call`.
    """
    async with request_timeout():
        is_call = id.startswith(subjects.CALL_PREFIX)
        if is_call:
            await deletion.wait_for_record(bus, client, id)
        if not (entries := await (record_of if is_call else record_of_task)(bus.log, client, id)):
            raise await no_such_task(bus.log, client, id)
        if not (await bus.log.retired(client, id) or has_ended(id, entries)):
            raise HTTPException(409, f'Task "{id}" has not ended. Cancel it first.')
        if is_call:
            return await deletion.begin_for_call(bus, client, id)
        return await deletion.begin(bus, [await bus.log.envelope(entry) for entry in entries])


@router.post("/tasks/{id}/cancel", status_code=202)
async def cancel_task(who: Who, bus: Bus, id: Id) -> TaskView:
    """Stop all that is in flight; the task then closes as cancelled. 409 if it ended otherwise."""
    return await cancel(who, bus, id)


@router.post("/tasks/{id}/messages", status_code=202, openapi_extra=body_of(NewMessage))
async def steer_task(client: Client, bus: Bus, id: Id, request: Request) -> Submitted:
    """Tell a running task more. It hears it at its next step. 409 if it has no step left."""
    message = parse_as(NewMessage, await json_body(request), '{"text": "Leave the docs alone."}')
    await steer(bus, client, id, message.text)
    return Submitted(id=id)


@router.get("/ai-log")
async def list_ai_log(
    who: Who, bus: Bus, which: Annotated[AiLogFilter, Query()]
) -> Page[AiLogItem]:
    """One item per attempt: a task's in the order that they began, and otherwise newest first."""
    # A task's id is unique only within its client.
    reach = {"client": who.client} if which.task and which.task[0] != "_" else who.reach
    return await ask(bus.log.nc, ListAiLog(**reach, **dict(which)))


async def _past(entries: list[Entry], after: int) -> Batches:
    yield [entry for entry in entries if entry.seq > after]
