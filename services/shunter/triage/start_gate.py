"""Starts a task only while the log has room for it to end. The others wait, and say so.

Each client and priority has a queue of waiting tasks. Their heads take turns at the gate, and
background ones pass only when no foreground one waits.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

from shunter.base.cancellation import stopping
from shunter.bus import subjects
from shunter.bus.consumers import consumers_of
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.milestones import CLOSING
from shunter.bus.room import STARTING
from shunter.bus.subjects import LaneId
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter.engine.overflow import Overflow, is_within, own_queue
from shunter_schemas import (
    PLAN,
    START_LANE,
    TRIAGE,
    Failure,
    LlmRequested,
    Priority,
    TaskQueued,
    TaskSubmitted,
    TurnStarted,
)

QUEUES: dict[Priority, str] = {"foreground": "start-foreground", "background": "start-background"}
_OPENING = (TaskSubmitted.type, TurnStarted.type)
_TRUSTED_SECONDS = 60
_REST = 5  # Counting scans the log's subjects, so the gate rests this many times as long.


class Gate:
    """A look at the log is good for half of the places that it found, as replicas share them."""

    def __init__(self, log: Log) -> None:
        self.waiting: set[Priority] = set()
        """The priorities of which tasks wait, as far as this replica knows."""
        self._log = log
        self._places = self._starting = 0
        self._next_look = self._trusted_until = 0.0
        self._looking = asyncio.Lock()
        self._turns = {priority: asyncio.Lock() for priority in QUEUES}

    async def admits(self, behind: set[Priority]) -> bool:
        """Takes a place, unless there is none or tasks of those priorities wait."""
        async with self._looking:
            now, blocked = time.monotonic(), not self._places or bool(self.waiting & behind)
            if now >= (self._next_look if blocked else self._trusted_until):
                await self._look()
            if not self._places or self.waiting & behind:
                return False
            self._places -= 1
            if not self._places:
                self._next_look = 0
            return True

    async def wait(self, priority: Priority) -> None:
        async with self._turns[priority]:
            while not await self.admits(behind=_up_to(priority) - {priority}):
                if stopping():
                    raise RetryLater(0)
                await asyncio.sleep(self._log.tuning.room_look)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Until a task's first event is stored, the log doesn't count it."""
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1

    async def _look(self) -> None:
        log, began, starting = self._log, time.monotonic(), self._starting
        running = starting + await self._running()
        free = log.room.limit * STARTING - await log.room.used(max_age=0)
        places = int(free // log.tuning.task_room) - running
        # One task may always run, or a small log would start none.
        self._places = max(-(-places // 2), 0) or int(not running and free > 0)
        consumers = await consumers_of(log.js, subjects.LOG)
        busy = [each.name for each in consumers if each.num_pending or each.num_ack_pending]
        self.waiting = {p for p, queue in QUEUES.items() if any(is_within(n, queue) for n in busy)}
        now = time.monotonic()
        self._next_look = now + max(log.tuning.room_look, (now - began) * _REST)
        self._trusted_until = now + _TRUSTED_SECONDS

    async def _running(self) -> int:
        """Those in triage, and those past it. Ends are counted first, so that none is missed."""
        count, events = self._log.count, subjects.events
        closed = sum([await count(events(lane=PLAN.lane, type=type)) for type in CLOSING])
        answered = await count(events(type="llm.*", queue=TRIAGE.queue))
        asked = await count(events(lane=TRIAGE.lane, type=LlmRequested.type))
        triaged = await count(events(lane=TRIAGE.lane, queue=PLAN.queue))
        return max(asked - answered, 0) + max(triaged - closed, 0)


class Gated(Handler):
    """Stands before triage's decisions."""

    def __init__(
        self, log: Log, gate: Gate, decisions: Handler, queues: dict[Priority, Overflow]
    ) -> None:
        self._log = log
        self._gate = gate
        self._decisions = decisions
        self._queues = queues

    async def handle(self, delivery: Delivery) -> None:
        if subjects.type_of(delivery.subject) not in _OPENING:
            return await self._decisions.handle(delivery)
        opening = require_known(await self._log.envelope(delivery))
        priority = cast(TaskSubmitted | TurnStarted, opening.data).task.priority
        lane = LaneId(opening.client, opening.subject, START_LANE)
        if delivery.count > 1 and await self._log.first(lane.filter):
            return None
        if await self._gate.admits(behind=_up_to(priority)) or await _has_begun(self._log, lane):
            with self._gate.starting():
                return await self._decisions.handle(delivery)
        self._gate.waiting.add(priority)
        await self._queues[priority].open(queue := own_queue(QUEUES[priority], lane.client))
        queued = TaskQueued(queue=queue, request=delivery.seq)
        with suppress(Conflict):
            await self._log.append(new_envelope(queued, lane, 1, self._log.source, opening), 0)
        return None

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        await self._decisions.give_up(delivery, failure)


class QueuedStarts(Handler):
    """Holds the head of one queue until the gate lets it start."""

    def __init__(self, log: Log, gate: Gate, decisions: Handler, priority: Priority) -> None:
        self._log = log
        self._gate = gate
        self._decisions = decisions
        self._priority: Priority = priority

    async def handle(self, delivery: Delivery) -> None:
        queued = cast(TaskQueued, require_known(await self._log.envelope(delivery)).data)
        if not await _has_begun(self._log, LaneId.of(delivery.subject)):
            await self._gate.wait(self._priority)
        with self._gate.starting():
            try:
                entry = await self._log.at(queued.request)
            except LookupError:  # It was cancelled as it waited, and has left the log.
                return
            opening = (entry.seq, entry.subject, entry.payload, entry.headers)
            await self._decisions.handle(Delivery(*opening, delivery.count, delivery.stored_at))

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """The planner hears the dead letter, and fails the task."""


def _up_to(priority: Priority) -> set[Priority]:
    return {"foreground", priority}


async def _has_begun(log: Log, lane: LaneId) -> bool:
    """A cancel counts too."""
    return await log.first(lane.sibling(TRIAGE.lane).filter) is not None
