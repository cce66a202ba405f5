"""The SSE routes. An event's id is its sequence in the log, so any replica can resume a stream."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from sse_starlette import EventSourceResponse

from shunter.base.errors import Invalid
from shunter.base.event_types import types_like
from shunter.bus import subjects
from shunter.bus.log import Entry, Log
from shunter.bus.queries import request_timeout
from shunter.bus.retired import Retired
from shunter_schemas import EVENTS, Id, LlmDelta

from ..auth.identity import Who
from ..context import Bus

router = APIRouter()

_LARGEST_WRITE = 64 * 1024

Batches = AsyncGenerator[list[Entry], None]


async def _resume_point(
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="As Last-Event-ID.")] = None,
) -> int | None:
    return after if last_event_id is None else last_event_id


After = Annotated[int | None, Depends(_resume_point)]


@router.get("/events", response_class=EventSourceResponse)
async def follow_all(
    who: Who,
    bus: Bus,
    after: After,
    type: Annotated[tuple[str, ...], Query(max_length=50, description="As in task.*")] = (),
    client: Annotated[tuple[Id, ...], Query(max_length=500, description="Only these.")] = (),
    all_clients: Annotated[bool, Query(description="A service key's default.")] = False,
) -> Response:
    """The client's events, from now on. A service key or the admin token may follow any."""
    for name in ("*",) if all_clients else client:
        who.check_reach(name)
    names_none = who.key and not (who.confined_to or who.named)
    clients = set(client) or (set() if all_clients or names_none else {who.client})
    try:
        types = set(types_like(type, EVENTS))
    except ValueError as error:
        raise Invalid(f"type: {error}") from None
    async with request_timeout():
        for name in client:
            await bus.admission.clients.get(name, Invalid)
        after = await bus.log.end() if after is None else after
    batches = bus.feed.batches(
        min(clients) if len(clients) == 1 else "*",
        "*",
        after,
        live=not types or LlmDelta.type in types,
    )
    if types or len(clients) > 1:
        batches = _only(batches, clients, types)
    return stream(bus.log, batches, after)


async def _only(batches: Batches, clients: set[str], types: set[str]) -> Batches:
    """An empty set lets all through."""

    def wanted(entry: Entry) -> bool:
        client, type = subjects.LaneId.of(entry.subject).client, subjects.type_of(entry.subject)
        return (not clients or client in clients) and (not types or type in types)

    async with aclosing(batches):
        async for batch in batches:
            yield [*filter(wanted, batch)]


def stream(log: Log, batches: Batches, after: int, until: Collection[str] = ()) -> Response:
    async def frames() -> AsyncIterator[bytes]:
        async with aclosing(batches):
            async for batch in batches:
                waiting = bytearray()
                for entry in batch:
                    type = subjects.type_of(entry.subject)
                    # An event is compact JSON, so it is one line.
                    with suppress(Retired):
                        head = f"id: {entry.seq}\nevent: {type}\ndata: ".encode()
                        waiting += head + await log.body(entry) + b"\n\n"
                    if type in until or entry is batch[-1] or len(waiting) > _LARGEST_WRITE:
                        yield bytes(waiting)
                        waiting.clear()
                    if type in until:
                        return

    # The response also tells nginx not to buffer, and its pings keep an idle stream open.
    start = {"X-Shunter-After": str(after)}  # Where to resume, if it drops before any event.
    return EventSourceResponse(frames(), headers=start, ping=log.tuning.sse_ping, sep="\n")
