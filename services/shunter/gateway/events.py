"""The SSE routes. An event's id is its sequence in the log, so any replica can resume a stream."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from sse_starlette import EventSourceResponse

from shunter.runtime import subjects
from shunter.runtime.log import Entry, Log
from shunter.runtime.milestones import CLOSING, milestones
from shunter_schemas import Id, LlmDelta

from .context import Bus, Client, promptly
from .tasks import no_such_task

router = APIRouter()

PING_SECONDS = 10


async def _resume_point(
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="As Last-Event-ID.")] = None,
) -> int | None:
    return after if last_event_id is None else last_event_id


After = Annotated[int | None, Depends(_resume_point)]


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
        return _stream(bus.log, bus.feed.follow(client, id, after), after, until=CLOSING)
    entries = bus.log.read(subjects.events(client, id), after)
    lasting = (e async for e in entries if subjects.type_of(e.subject) != LlmDelta.type)
    return _stream(bus.log, lasting, after)


@router.get("/events", response_class=EventSourceResponse)
async def follow_all(client: Client, bus: Bus, after: After) -> Response:
    """All of the client's events, from now on."""
    if after is None:
        async with promptly():
            after = await bus.log.end()
    return _stream(bus.log, bus.feed.follow(client, "*", after), after)


def _stream(
    log: Log, entries: AsyncGenerator[Entry, None], after: int, until: Collection[str] = ()
) -> Response:
    async def frames() -> AsyncIterator[bytes]:
        async with aclosing(entries):
            async for entry in entries:
                type = subjects.type_of(entry.subject)
                # An event is compact JSON, so it is one line.
                head = f"id: {entry.seq}\nevent: {type}\ndata: ".encode()
                yield head + await log.body(entry) + b"\n\n"
                if type in until:
                    return

    # The response also tells nginx not to buffer, and its pings keep an idle stream open.
    start = {"X-Shunter-After": str(after)}  # Where to resume, if it drops before any event.
    return EventSourceResponse(frames(), headers=start, ping=PING_SECONDS, sep="\n")
