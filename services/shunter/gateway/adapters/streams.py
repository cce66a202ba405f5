"""Streams a task to a program whose stop button hangs up."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from fastapi import HTTPException, Response
from sse_starlette import EventSourceResponse

from shunter.base.errors import Refused
from shunter.bus.queries import Unavailable

from .agent import Agent

REFUSALS = (HTTPException, Refused, Unavailable)


async def abandon(agent: Agent, task: str) -> None:
    with suppress(*REFUSALS):
        await agent.cancel(task)


def task_stream(
    agent: Agent,
    frames: AsyncGenerator[bytes, None],
    on_hang_up: Callable[[], Awaitable[None]],
    **options: Any,
) -> Response:
    """`on_hang_up` is for a caller who goes before the frames end, not for a gateway that stops."""
    ended = False

    async def all_frames() -> AsyncGenerator[bytes, None]:
        nonlocal ended
        async with aclosing(frames):
            async for frame in frames:
                yield frame
        ended = True

    async def gone(_: object) -> None:
        if not ended:
            await on_hang_up()

    ping = agent.bus.config.tuning.sse_ping
    return EventSourceResponse(
        all_frames(), ping=ping, sep="\n", client_close_handler_callable=gone, **options
    )
