"""Begins a task's erasure, and finds what will remain of it."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shunter.bus import subjects
from shunter.bus.log import Conflict, new_envelope
from shunter.bus.queries import ask
from shunter.bus.subjects import LaneId
from shunter.stores.responses import scopes_after
from shunter.stores.schedules import Schedules, id_for_call
from shunter_schemas import (
    ERASURE,
    CodingCompleted,
    Copy,
    Deletion,
    Envelope,
    ListCopies,
    TaskDeleted,
    TaskSubmitted,
    ToolRequested,
)

from .context import GatewayContext


async def begin(bus: GatewayContext, events: Sequence[Envelope]) -> Deletion:
    """The ailog worker does the rest, also after a crash."""
    client, id, submitted = events[0].client, events[0].subject, events[0].data
    assert isinstance(submitted, TaskSubmitted)
    lane = LaneId(client, id, ERASURE.lane)
    calls = [each.data for each in events if isinstance(each.data, ToolRequested)]
    made = {id_for_call(lane.sibling(call.call)) for call in calls if call.tool == "schedule_task"}
    schedules = await Schedules(bus.log.js).of(client)
    copies = (
        *(await ask(bus.log.nc, ListCopies(client=client, task=id))).items,
        *await _continuations(bus, client, id),
        *_named_in(events),
        *(Copy(kind="schedule", name=s.id) for s in schedules if s.id in made or s.last_task == id),
    )
    if submitted.conversation:  # A turn that is not recorded yet could not be erased.
        await bus.admission.turn_taking.advance(client, submitted.conversation)
    remembered = any(call.tool == "remember" for call in calls)
    deleted = TaskDeleted(
        conversation=submitted.conversation, remembered=remembered, project=submitted.project
    )
    await _record(bus, lane, deleted)
    return Deletion(copies=copies)


async def wait_for_record(bus: GatewayContext, client: str, scope: str) -> None:
    """A call's record is written just after its caller has had the reply."""
    if bus.callers.has_just_ended(scope.removeprefix(subjects.CALL_PREFIX)):
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                call = LaneId(client, scope, subjects.CALL_LANES[1])
                while not await bus.outcomes.look_up(call):  # noqa: ASYNC110
                    await asyncio.sleep(0.01)


async def begin_for_call(bus: GatewayContext, client: str, scope: str) -> Deletion:
    copies = await _continuations(bus, client, scope)
    await _record(bus, LaneId(client, scope, ERASURE.lane), TaskDeleted())
    return Deletion(copies=tuple(copies))


async def _continuations(bus: GatewayContext, client: str, scope: str) -> list[Copy]:
    later = await scopes_after(bus.log, client, scope)
    return [Copy(kind="later_turn", name=name) for name in later]


async def _record(bus: GatewayContext, lane: LaneId, deleted: TaskDeleted) -> None:
    with suppress(Conflict):
        await bus.log.append(new_envelope(deleted, lane, 1, bus.log.source, None), after=0)


def _named_in(events: Sequence[Envelope]) -> Iterator[Copy]:
    for envelope in events:
        match event := envelope.data:
            case TaskSubmitted() if event.fork:
                yield Copy(kind="original", name=event.fork.task)
            case CodingCompleted():
                yield Copy(kind="branch", name=event.branch)
