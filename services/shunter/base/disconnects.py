"""Notices that an HTTP caller has gone."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.types import Receive

from .cancellation import stop

T = TypeVar("T")


class Disconnected(Exception):
    """The caller hung up before its reply was ready."""


async def wait_for_disconnect(receive: Receive) -> None:
    """Returns when the caller has gone."""
    while (await receive())["type"] != "http.disconnect":
        pass


async def unless_disconnected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """The work's result. If the caller goes first, the work is stopped and Disconnected raised."""
    working = asyncio.create_task(work)
    waiting = asyncio.create_task(wait_for_disconnect(receive))
    try:
        done, _ = await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(working, waiting)
    if working not in done:
        raise Disconnected
    return working.result()
