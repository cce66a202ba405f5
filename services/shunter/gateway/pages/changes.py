"""Tells a browser what has changed, so that its pages fetch just that.

A page is always rendered whole from the log, so it can't miss or repeat anything. This stream only
says when to look, and all tabs of a browser share one.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Response
from sse_starlette import EventSourceResponse

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.queries import request_timeout

from .page_context import PageContext, requires

router = APIRouter()

_PAUSE = 0.05


@router.get("/changes")
async def changes(ctx: Annotated[PageContext, requires("GET /v1/approvals")]) -> Response:
    async with request_timeout():
        end = await ctx.bus.log.end()
    topics: set[str] = set()
    news, names_tasks = asyncio.Event(), ctx.may("GET /v1/events")

    async def gather() -> None:
        async with aclosing(ctx.bus.feed.follow(ctx.client, "*", end)) as entries:
            async for entry in entries:
                topics.update(t for t in _topics(entry.subject) if names_tasks or t == "approval")
                news.set()

    async def frames() -> AsyncIterator[bytes]:
        gathering = asyncio.create_task(gather())
        try:
            while not gathering.done():
                # Also with nothing to say, as a script can't see a ping.
                frame = f"data: {json.dumps(sorted(topics))}\n\n".encode()
                topics.clear()
                news.clear()
                yield frame
                await asyncio.sleep(_PAUSE)
                with suppress(TimeoutError):
                    async with asyncio.timeout(ctx.bus.log.tuning.sse_ping):
                        await news.wait()
        finally:
            await stop(gathering)

    return EventSourceResponse(frames(), sep="\n")


def _topics(subject: str) -> tuple[str, ...]:
    _, scope, lane = subjects.LaneId.of(subject)
    if lane == subjects.LIVE:
        return (f"text:{scope}",)
    return f"task:{scope}", subjects.type_of(subject).partition(".")[0]
