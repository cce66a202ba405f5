"""Routes for tasks, and for the AI log."""

import uuid
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from sse_starlette import EventSourceResponse

from shunter.runtime import subjects
from shunter.runtime.asking import ask
from shunter.runtime.log import Log
from shunter.runtime.milestones import CLOSING, milestones
from shunter.runtime.parsing import parse_as
from shunter_schemas import (
    EVENTS,
    AiLogFilter,
    AiLogItem,
    ApprovalDecided,
    ApprovalRequested,
    CancelTask,
    Charge,
    CodingQueued,
    CodingStarted,
    Id,
    ListAiLog,
    ListTasks,
    LlmDelta,
    LlmQueued,
    LlmStarted,
    Model,
    Page,
    Submission,
    TaskFilter,
    TaskView,
)

from .context import Bus, Client, body_of, json_body, promptly
from .events import After, stream

router = APIRouter()

_WAITS = LlmQueued | CodingQueued | ApprovalRequested | ApprovalDecided
_IN_VIEW = {
    type
    for type, kind in EVENTS.items()
    if type.startswith(("task.", "turn."))
    or issubclass(kind, _WAITS | Charge | LlmStarted | CodingStarted)
}


class Submitted(Model):
    """The task is stored, and will run."""

    id: str


def no_such_task(id: str) -> HTTPException:
    return HTTPException(404, f'There is no task "{id}".')


@router.post("/tasks", status_code=202, openapi_extra=body_of(Submission))
async def submit_task(
    client: Client,
    bus: Bus,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header()] = None,
    traceparent: Annotated[str | None, Header()] = None,
) -> Submitted:
    """Submit a task. The same `task_id`, or the same `Idempotency-Key`, never runs twice."""
    submission = parse_as(Submission, await json_body(request))
    async with promptly():
        key = idempotency_key or uuid.uuid4().hex
        id = await bus.admission.admit(client, submission, key, traceparent)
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
    """A task's state, read from the log itself."""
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
    async with promptly():
        reached = await milestones(bus.log, client, id)
    if reached.submitted is None:
        raise no_such_task(id)
    after = after or 0
    if reached.closing and reached.closing.seq <= after:
        return Response(status_code=204)  # This is what stops an EventSource from reconnecting.
    if follow:
        return stream(bus.log, bus.feed.follow(client, id, after), after, until=CLOSING)
    entries = bus.log.read(subjects.events(client, id), after)
    lasting = (e async for e in entries if subjects.type_of(e.subject) != LlmDelta.type)
    return stream(bus.log, lasting, after)


@router.post("/tasks/{id}/cancel", status_code=202)
async def cancel_task(client: Client, bus: Bus, id: Id) -> TaskView:
    """Stop all that is in flight; the task then closes as cancelled. 409 if it ended otherwise."""
    match (await ask(bus.log.nc, CancelTask(client=client, task=id))).verdict:
        case "no_such_task":
            raise no_such_task(id)
        case "too_late":
            raise HTTPException(409, f'Task "{id}" has already ended.')
    return await _view(bus.log, client, id)


@router.get("/ai-log")
async def list_ai_log(
    client: Client, bus: Bus, which: Annotated[AiLogFilter, Query()]
) -> Page[AiLogItem]:
    """One item per attempt: a task's in the order that they began, and otherwise newest first."""
    return await ask(bus.log.nc, ListAiLog(client=client, **dict(which)))


async def _view(log: Log, client: str, id: str) -> TaskView:
    view = TaskView(id=id)
    async with promptly():
        async for entry in log.read(subjects.events(client, id)):
            if subjects.type_of(entry.subject) in _IN_VIEW:
                view = view.after(await log.envelope(entry))
    if view.submitted_at is None:
        raise no_such_task(id)
    return view
