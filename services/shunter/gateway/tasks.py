"""Reads, cancels and steers a task, for the routes, the pages and the adapters alike."""

from typing import cast

from fastapi import HTTPException

from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.queries import ask, request_timeout
from shunter.bus.records import record_of
from shunter_schemas import CancelTask, Envelope, SteerTask, TaskRejected, TaskSubmitted, TaskView
from shunter_schemas.views import CHANGES_A_TASK

from .auth.rights import Identity
from .context import GatewayContext
from .status.missing_workers import MissingWorkers


async def no_such_task(log: Log, client: str, id: str) -> HTTPException:
    detail = f'There is no task "{id}".'
    rejection = subjects.events(client, lane=subjects.inbox_lane(id), type=TaskRejected.type)
    if entry := await log.last(rejection):
        reason = cast(TaskRejected, (await log.envelope(entry)).data).reason
        detail += f" A submission with this id was rejected: {reason}"
    return HTTPException(404, detail)


async def events_of_task(log: Log, client: str, id: str) -> dict[int, Envelope]:
    async with request_timeout():
        return {
            entry.seq: await log.envelope(entry) for entry in await record_of_task(log, client, id)
        }


async def record_of_task(log: Log, client: str, id: str) -> list[Entry]:
    entries = await record_of(log, client, id)
    if not entries or subjects.type_of(entries[0].subject) != TaskSubmitted.type:
        raise await no_such_task(log, client, id)
    return entries


async def view_of(log: Log, client: str, id: str) -> TaskView:
    view, trail = TaskView(id=id), MissingWorkers()
    async with request_timeout():
        for entry in await record_of_task(log, client, id):
            trail.add(entry)
            if subjects.type_of(entry.subject) in CHANGES_A_TASK:
                view = view.after(await log.envelope(entry))
        return await trail.explain(log, view)


async def cancel(who: Identity, bus: GatewayContext, id: str) -> TaskView:
    reply = await ask(bus.log.nc, CancelTask(client=who.client, task=id))
    view = await view_of(bus.log, who.client, id)
    if reply.verdict != "accepted" and view.state != "cancelled":
        raise HTTPException(409, f'Task "{id}" has already ended.')
    return view if who.has("read") else TaskView(id=id, state=view.state, cost_usd=None)


async def steer(bus: GatewayContext, client: str, id: str, text: str) -> None:
    reply = await ask(bus.log.nc, SteerTask(client=client, task=id, text=text))
    if reply.verdict != "accepted":
        await view_of(bus.log, client, id)
        cause = "it has ended or is ending, or it is a chat's turn or an action"
        raise HTTPException(409, f'Task "{id}" takes no message: {cause}. Submit a new task.')
