"""Runs a lane's pure decisions: append what is owed, react once to each input, append again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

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

from . import timers
from .forks import Forks
from .handler import Delivery, Handler
from .journal import Journal, Lane, S, understood
from .log import Log
from .prompts import Prompts
from .retired import Retired
from .subjects import LaneId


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


async def settle(lane: Lane[S], machine: Machine[S]) -> None:
    """Append all that the lane owes."""
    while not lane.state.closed and (event := machine.next_event(lane.state)):
        await lane.append(event)


class Decisions(Handler):
    """Handles a worker's decision queue."""

    def __init__(self, log: Log, machine_for: Callable[[str], Machine[Any]]) -> None:
        self.journal = Journal(log)
        self._log = log
        self._forks = Forks(log)
        self._machine_for = machine_for

    async def handle(self, delivery: Delivery) -> None:
        message, id = await self._read(delivery)
        fork = await self._forks.of(id)
        machine = await self.in_fork(fork, id, message) if fork else self._machine_for(id.name)
        with suppress(Retired):
            await self._decide(message, id, machine)

    async def in_fork(self, fork: Fork, id: LaneId, message: Envelope) -> Machine[Any]:
        """The machine that hears this message in a fork."""
        return self._machine_for(id.name)

    async def _decide(self, message: Envelope, id: LaneId, machine: Machine[Any]) -> None:
        opens = isinstance(message.data, TaskSubmitted | GoalStarted)
        async with self.journal.lane(id, machine.start, likely_new=opens) as lane:
            if message.lane == id.name and not isinstance(message.data, TimerFired):
                # A lane's note to itself is no input. It makes sure that what follows is done.
                await lane.catch_up()
                if isinstance(message.data, TimerSet) and not lane.state.closed:
                    await timers.schedule(self._log, id, message, message.data)
                await settle(lane, machine)
                return
            await settle(lane, machine)
            while not lane.state.closed and message.id not in lane.causes:
                await lane.append(machine.react(lane.state, message), cause=message)
                await settle(lane, machine)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        message, id = await self._read(delivery)
        machine = self._machine_for(id.name)
        async with self.journal.lane(id, machine.start) as lane:
            while not lane.state.closed and (
                event := machine.give_up(lane.state, message, failure)
            ):
                await lane.append(event, cause=message)

    async def _read(self, delivery: Delivery) -> tuple[Envelope, LaneId]:
        message = understood(await self._log.envelope(delivery))
        assert message.to, "an event in a queue names the lane that must hear it"
        return message, LaneId(message.client, message.subject, message.to)


class Prompted(Decisions):
    """Decisions that write prompts, of which a fork may have its own."""

    def __init__(
        self, log: Log, prompts: Prompts, machine_for: Callable[[Prompts, str], Machine[Any]]
    ) -> None:
        super().__init__(log, partial(machine_for, prompts))
        self._prompts = prompts
        self._with_prompts = machine_for

    async def in_fork(self, fork: Fork, id: LaneId, message: Envelope) -> Machine[Any]:
        return self._with_prompts(self._prompts.edited(fork.prompts), id.name)
