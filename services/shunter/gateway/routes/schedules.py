"""Routes for schedules."""

import uuid
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Request

from shunter.base.digests import id_from_key
from shunter.base.parsing import parse_as
from shunter.bus.changes import record_change
from shunter.bus.queries import request_timeout
from shunter.intake.scheduled import submission_of
from shunter.stores.schedules import Schedules
from shunter.stores.task_callers import Origin
from shunter_schemas import (
    Id,
    NewSchedule,
    Page,
    Schedule,
    ScheduleAdded,
    ScheduleDeleted,
    Submitted,
)

from ..auth.identity import Client, Who, with_priority
from ..context import Bus, body_of, json_body

router = APIRouter()
_PAST = {"last_task", "last_at", "last_error", "caller"}


@router.post("/schedules", status_code=201, openapi_extra=body_of(NewSchedule))
async def add_schedule(
    who: Who,
    bus: Bus,
    request: Request,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Schedule:
    """Have a task submitted at a time, or by cron. The same `id` or key makes one schedule."""
    new = parse_as(NewSchedule, await json_body(request), '{"text": "Hi", "cron": "0 9 * * *"}')
    id = new.id or id_from_key(idempotency_key or uuid.uuid4().hex)
    async with request_timeout():
        await bus.admission.check_names(who.client, new.project)
        added = await Schedules(bus.log.js).add(
            who.client, with_priority(request, new), id, Origin(who.principal)
        )
        once = idempotency_key and (id, idempotency_key)
        await record_change(bus.log, who.client, ScheduleAdded(id=id, by=who.label), once)
    return added if who.has("read") else Schedule(**added.model_dump(exclude=_PAST))


@router.get("/schedules")
async def list_schedules(client: Client, bus: Bus) -> Page[Schedule]:
    """Every schedule, with its next occurrence and its latest task."""
    async with request_timeout():
        return Page[Schedule](items=tuple(await Schedules(bus.log.js).of(client)))


@router.post("/schedules/{id}/run", status_code=202)
async def run_schedule(
    who: Who,
    bus: Bus,
    request: Request,
    id: Id,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Submitted:
    """Submit its task now, as the caller's own. Its next occurrence stays as it is."""
    store, now = Schedules(bus.log.js), datetime.now(UTC)
    task = f"{id}-{id_from_key(idempotency_key or uuid.uuid4().hex)[:16]}"
    async with request_timeout():
        if (schedule := await store.get(who.client, id)) is None:
            raise HTTPException(404, f'There is no schedule "{id}".')
        if schedule.last_task != task:
            submission = submission_of(bus.admission.requests.prompts, schedule, now)
            own = with_priority(request, submission.model_copy(update={"task_id": task}))
            await bus.admission.admit(who.client, own, "", None, who.principal, id)
            await store.note_run(who.client, id, task, now)
    return Submitted(id=task)


@router.delete("/schedules/{id}", status_code=204)
async def delete_schedule(who: Who, bus: Bus, id: Id) -> None:
    """Tasks that it has already submitted go on."""
    async with request_timeout():
        if not await Schedules(bus.log.js).delete(who.client, id):
            raise HTTPException(404, f'There is no schedule "{id}".')
        await record_change(bus.log, who.client, ScheduleDeleted(id=id, by=who.label))
