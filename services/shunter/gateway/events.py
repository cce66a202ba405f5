"""The SSE routes. An event's id is its sequence in the log, so any replica can resume a stream."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from sse_starlette import EventSourceResponse

from shunter.runtime import subjects
from shunter.runtime.log import Entry, Log

from .context import Bus, Client, promptly

router = APIRouter()

PING_SECONDS = 10


async def _resume_point(
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="As Last-Event-ID.")] = None,
) -> int | None:
    return after if last_event_id is None else last_event_id


After = Annotated[int | None, Depends(_resume_point)]


@router.get("/events", response_class=EventSourceResponse)
async def follow_all(client: Client, bus: Bus, after: After) -> Response:
    """All of the client's events, from now on."""
    if after is None:
        async with promptly():
            after = await bus.log.end()
    return stream(bus.log, bus.feed.follow(client, "*", after), after)


def stream(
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
