"""Lets a tool that is running ask the user, as an MCP server does by elicitation."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TypeAlias

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.engine.effect_state import EffectState
from shunter.engine.journal import Lane
from shunter_schemas import (
    APPROVALS,
    ApprovalProposed,
    ApprovalResolved,
    CancelRequested,
    Envelope,
    Question,
    Route,
)

Ask: TypeAlias = Callable[[str], Awaitable[str | None]]
"""Gives the answer, which may be empty; or None if the user declines."""

ASK: ContextVar[Ask | None] = ContextVar("ask", default=None)
"""The function with which the running tool asks a person."""


class Questions:
    """The questions of one attempt, which are asked one at a time, in a lane of their own."""

    def __init__(self, log: Log, call: LaneId, attempt: int) -> None:
        self._log = log
        self._lane = Lane(log, call.sibling(f"{call.name}-{attempt}-questions"), EffectState())
        self._route = Route(lane=self._lane.id.name, queue=subjects.NOBODY)
        self._turn = asyncio.Lock()
        self._seq = 0

    async def ask(self, text: str, patience: float | None, cause: Envelope) -> str | None:
        question = ApprovalProposed(
            reply_to=self._route,
            action=Question(text=text),
            require_approval=(),
            timeout_seconds=patience,
        )
        async with self._turn:
            await self._lane.append(question, cause)
            while (ruling := await self._ruling()) is None:  # noqa: ASYNC110
                await asyncio.sleep(self._log.tuning.effect_watch)
        return (ruling.answer or "") if ruling.decision == "approve" else None

    async def withdraw(self) -> None:
        """Whatever is still open, once the call has ended."""
        await self._lane.catch_up()
        if (last := self._lane.last) and isinstance(last.data, ApprovalProposed):
            self._seq = self._lane.seq
            if await self._ruling() is None:
                await self._lane.append(CancelRequested(child=APPROVALS, reply_to=self._route))

    async def _ruling(self) -> ApprovalResolved | None:
        client, task, _ = self._lane.id
        rulings = subjects.events(client, task, APPROVALS.lane, ApprovalResolved.type)
        async for entry in self._log.read(rulings, max(self._seq, self._lane.seq)):
            self._seq, event = entry.seq, (await self._log.envelope(entry)).data
            if isinstance(event, ApprovalResolved) and event.reply_to == self._route:
                return event
        return None
