"""Bounds the bytes of the large calls that a gateway holds. The others wait in their sockets."""

import asyncio
from collections import deque

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter_schemas.limits import MB

SMALL = 1 * MB
"""A call of up to this size takes nothing of the budget, and so never waits for it."""
_TOTAL = 192 * MB


class ByteBudget:
    """First come, first served."""

    def __init__(self) -> None:
        self._free = _TOTAL
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def take(self, size: int) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
        self.change(0)
        try:
            await turn
        except asyncio.CancelledError:
            self.change(0 if turn.cancelled() else size)
            raise

    def change(self, freed: int) -> None:
        self._free += freed
        while self._waiting:
            size, turn = self._waiting[0]
            if not turn.cancelled():
                if size > self._free:
                    return
                self._free -= size
                turn.set_result(None)
            self._waiting.popleft()


class Share:
    """One request's part of the budget."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self.size = 0

    async def add(self, size: int) -> None:
        """Take more bytes.

        A request that holds some doesn't wait, or all could wait for each other.
        """
        if self.size:
            self._budget.change(-size)
        elif size > SMALL:
            await self._budget.take(size)
        else:
            return
        self.size += size

    def shrink_to(self, size: int) -> None:
        if size < self.size:
            self._budget.change(self.size - size)
            self.size = size


def share_of(request: Request) -> Share:
    share: Share = request.scope["byte_share"]
    return share


class ReleaseShares:
    """A share lasts until the whole reply has been sent."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["byte_share"] = share = Share(scope["app"].state.byte_budget)
        try:
            await self._app(scope, receive, send)
        finally:
            share.shrink_to(0)
