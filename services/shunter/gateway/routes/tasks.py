"""Routes for tasks, and for the AI log."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from sse_starlette import EventSourceResponse

from shunter.base.parsing import parse_as
from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.milestones import CLOSING, milestones
from shunter.bus.queries import ask
from shunter.bus.records import has_ended, record_of
from shunter_schemas import (
    AiLogFilter,
    AiLogItem,
    CancelTask,
    Deletion,
    Envelope,
    Id,
    ListAiLog,
    ListTasks,
    Model,
    NewFork,
    NewMessage,
    Page,
    SteerTask,
    Submission,
    TaskFilter,
    TaskSubmitted,
    TaskView,
)
from shunter_schemas.ids import Scope
from shunter_schemas.views import CHANGES_A_TASK

from .. import deletion, forks
from ..auth.identity import Client, Who, with_priority
from ..context import Bus, body_of, json_body, request_timeout
from ..status.missing_workers import MissingWorkers
from .events import After, Batches, stream

router = APIRouter()


class Submitted(Model):
    """The task is stored, and will run."""

    id: str


def no_such_task(id: str) -> HTTPException:
    return HTTPException(404, f'There is no task "{id}".')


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
    return await _view(bus.log, client, id)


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
        entries = await _record(bus.log, client, id)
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
        if not (entries := await (record_of if is_call else _record)(bus.log, client, id)):
            raise no_such_task(id)
        if not (await bus.log.retired(client, id) or has_ended(id, entries)):
            raise HTTPException(409, f'Task "{id}" has not ended. Cancel it first.')
        if is_call:
            return await deletion.begin_for_call(bus, client, id)
        return await deletion.begin(bus, [await bus.log.envelope(entry) for entry in entries])


@router.post("/tasks/{id}/cancel", status_code=202)
async def cancel_task(who: Who, bus: Bus, id: Id) -> TaskView:
    """Stop all that is in flight; the task then closes as cancelled. 409 if it ended otherwise."""
    reply = await ask(bus.log.nc, CancelTask(client=who.client, task=id))
    view = await _view(bus.log, who.client, id)
    if reply.verdict != "accepted" and view.state != "cancelled":
        raise HTTPException(409, f'Task "{id}" has already ended.')
    return view if who.has("read") else TaskView(id=id, state=view.state, cost_usd=None)


@router.post("/tasks/{id}/messages", status_code=202, openapi_extra=body_of(NewMessage))
async def steer_task(client: Client, bus: Bus, id: Id, request: Request) -> Submitted:
    """Tell a running task more. It hears it at its next step. 409 if it has no step left."""
    message = parse_as(NewMessage, await json_body(request), '{"text": "Leave the docs alone."}')
    reply = await ask(bus.log.nc, SteerTask(client=client, task=id, text=message.text))
    if reply.verdict != "accepted":
        await _view(bus.log, client, id)
        cause = "it has ended or is ending, or it is a chat's turn or an action"
        raise HTTPException(409, f'Task "{id}" takes no message: {cause}. Submit a new task.')
    return Submitted(id=id)


@router.get("/ai-log")
async def list_ai_log(
    who: Who, bus: Bus, which: Annotated[AiLogFilter, Query()]
) -> Page[AiLogItem]:
    """One item per attempt: a task's in the order that they began, and otherwise newest first."""
    # A task's id is unique only within its client.
    reach = {"client": who.client} if which.task and which.task[0] != "_" else who.reach
    return await ask(bus.log.nc, ListAiLog(**reach, **dict(which)))


async def events_of_task(log: Log, client: str, id: str) -> dict[int, Envelope]:
    async with request_timeout():
        return {entry.seq: await log.envelope(entry) for entry in await _record(log, client, id)}


async def _record(log: Log, client: str, id: str) -> list[Entry]:
    entries = await record_of(log, client, id)
    if not entries or subjects.type_of(entries[0].subject) != TaskSubmitted.type:
        raise no_such_task(id)
    return entries


async def _view(log: Log, client: str, id: str) -> TaskView:
    view, trail = TaskView(id=id), MissingWorkers()
    async with request_timeout():
        for entry in await _record(log, client, id):
            trail.add(entry)
            if subjects.type_of(entry.subject) in CHANGES_A_TASK:
                view = view.after(await log.envelope(entry))
        return await trail.explain(log, view)


async def _past(entries: list[Entry], after: int) -> Batches:
    yield [entry for entry in entries if entry.seq > after]
