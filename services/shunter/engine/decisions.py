"""Runs a lane's pure decisions: append what is owed, react once to each input, append again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic

from shunter.bus import timers
from shunter.bus.log import Log
from shunter.bus.retired import Retired
from shunter.bus.subjects import LaneId
from shunter_schemas import (
    Envelope,
    Event,
    Failure,
    Fork,
    GoalStarted,
    TaskSubmitted,
    TimerFired,
    TimerSet,
)

from .forks import Forks
from .handler import Delivery, Handler
from .journal import Journal, Lane, S, require_known


@dataclass(frozen=True)
class Machine(Generic[S]):
    """One kind of lane. Its functions use no clock, no randomness and no I/O."""

    start: Callable[[str], S]
    """The state of an empty lane with this name."""
    next_event: Callable[[S], Event | None]
    """What the lane owes next, if anything."""
    react: Callable[[S, Envelope], Event]
    """The one event that records an input."""
    give_up: Callable[[S, Envelope, Failure], Event | None]
    """The next event on the shortest way to close the lane, when the two above keep failing."""


async def append_pending(lane: Lane[S], machine: Machine[S]) -> None:
    """Append all that the lane owes."""
    while not lane.state.closed and (event := machine.next_event(lane.state)):
        await lane.append(event)


class Decisions(Handler):
    """Handles a worker's decision queue."""

    def __init__(self, log: Log, machine_for: Callable[[str, Fork | None], Machine[Any]]) -> None:
        """`machine_for` gets a lane's name and, if its task is a fork, what that changes."""
        self.journal = Journal(log)
        self._log = log
        self._forks = Forks(log)
        self._machine_for = machine_for

    async def handle(self, delivery: Delivery) -> None:
        message, id = await self._read(delivery)
        machine = await self.machine(id, message, await self._forks.of(id))
        with suppress(Retired):
            await self._decide(message, id, machine)

    async def machine(self, id: LaneId, message: Envelope, fork: Fork | None) -> Machine[Any]:
        """The machine that hears this message."""
        return self._machine_for(id.name, fork)

    async def _decide(self, message: Envelope, id: LaneId, machine: Machine[Any]) -> None:
        opens = isinstance(message.data, TaskSubmitted | GoalStarted)
        async with self.journal.lane(id, machine.start, likely_new=opens) as lane:
            if message.lane == id.name and not isinstance(message.data, TimerFired):
                # A lane's note to itself is no input. It makes sure that what follows is done.
                await lane.catch_up()
                if isinstance(message.data, TimerSet) and not lane.state.closed:
                    await timers.schedule(self._log, id, message, message.data)
                await append_pending(lane, machine)
                return
            await append_pending(lane, machine)
            while not lane.state.closed and message.id not in lane.causes:
                await lane.append(machine.react(lane.state, message), cause=message)
                await append_pending(lane, machine)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        message, id = await self._read(delivery)
        machine = self._machine_for(id.name, None)
        async with self.journal.lane(id, machine.start) as lane:
            while not lane.state.closed and (
                event := machine.give_up(lane.state, message, failure)
            ):
                await lane.append(event, cause=message)

    async def _read(self, delivery: Delivery) -> tuple[Envelope, LaneId]:
        message = require_known(await self._log.envelope(delivery))
        assert message.to, "an event in a queue names the lane that must hear it"
        return message, LaneId(message.client, message.subject, message.to)
