"""Routes for dead letters."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query

from shunter.base.parsing import parse_body
from shunter.bus.milestones import CLOSING
from shunter.bus.queries import ask, request_timeout
from shunter.intake.validation import parse_submission
from shunter_schemas import (
    DeadLetterView,
    ListDeadLetters,
    NewFork,
    Page,
    Paged,
    Submitted,
    TaskCompleted,
)

from .. import forks
from ..auth.identity import Client, Who
from ..context import Bus
from ..tasks import events_of_task

router = APIRouter()

LetterId = Annotated[int, Path(ge=0, lt=2**63)]


@router.get("/dead-letters")
async def list_dead_letters(
    client: Client, bus: Bus, which: Annotated[Paged, Query()]
) -> Page[DeadLetterView]:
    """Messages that kept failing their handler, newest first. It needs PostgreSQL."""
    return await ask(bus.log.nc, ListDeadLetters(client=client, **dict(which)))


@router.get("/dead-letters/{id}")
async def get_dead_letter(client: Client, bus: Bus, id: LetterId) -> DeadLetterView:
    """The message, and its handler's error."""
    for found in (await ask(bus.log.nc, ListDeadLetters(client=client, id=id))).items:
        return found
    raise HTTPException(404, f"There is no dead letter {id}.")


@router.post("/dead-letters/{id}/redrive", status_code=202)
async def redrive(who: Who, bus: Bus, id: LetterId) -> Submitted:
    """Fork the task that it ended, or admit the submission that it holds. Twice is once."""
    dead = await get_dead_letter(client := who.client, bus, id)
    letter = dead.letter
    if letter.queue == "inbox":
        asked = parse_submission(parse_body(letter.payload.encode()))
        asked = asked.model_copy(update={"priority": who.at_most(asked.priority)})
        async with request_timeout():
            return Submitted(
                id=await bus.admission.admit(client, asked, f"redrive-{id}", None, who.principal)
            )
    if not (dead.task and letter.fails_task):
        raise HTTPException(409, f'No task depends on this message of the queue "{letter.queue}".')
    events = await events_of_task(bus.log, client, dead.task)
    ending = next((each.type for each in events.values() if each.type in CLOSING), None)
    if ending in (None, TaskCompleted.type):
        state = "has completed" if ending else "has not ended yet"
        raise HTTPException(409, f'Task "{dead.task}" {state}.')
    async with request_timeout():
        # One key for all of a task's letters, or each fork would do the remaining writes.
        return Submitted(
            id=await forks.admit(who, bus, events, NewFork(at=max(events)), "redrive", None)
        )
