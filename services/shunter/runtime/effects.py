"""Runs effects: claim the lane, work, and append the result on top of that claim."""

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Generic, Protocol, Self, TypeAlias, TypedDict, TypeVar, cast

from shunter_schemas import (
    APPROVALS,
    CANCELLED,
    ApprovalResolved,
    CancelAccepted,
    CancelRequested,
    Claim,
    Envelope,
    Event,
    Failure,
    Handover,
    InputIgnored,
    LlmRequested,
    Outcome,
    Pause,
    Request,
    Route,
    Setback,
)

from .decisions import Machine
from .forks import Forks
from .handler import Delivery, Handler, Later, Superseded
from .journal import Lane, understood
from .log import Log
from .recording import FORK
from .retired import Retired
from .stopping import stop
from .subjects import LaneId

R = TypeVar("R", bound=Request)

INTERRUPTED = Failure(kind="interrupted", message="The worker stopped before it had a result.")
OUTCOME_UNKNOWN = Failure(
    kind="outcome_unknown",
    message="The worker stopped while this ran, so it may or may not have taken effect.",
)
NO_LEAVE = Failure(
    kind="needs_approval",
    message="It was not run: the approval was for a recorded call. Make the call again.",
)
MAX_INTERRUPTIONS = 5
WATCH_SECONDS = 0.5
REPLICA = f"{socket.gethostname()}:{os.getpid()}"


@dataclass(frozen=True)
class Work:
    """What an effect's lane knows."""

    claim: Claim | None = None
    """The attempt that is running, as far as the log knows."""
    attempts: int = 0
    setbacks: tuple[Setback, ...] = ()
    handovers: int = 0
    handover: Handover | None = None
    """The latest one, unless something has gone wrong since."""
    pause: Pause | None = None
    """Set while the effect waits for leave. A handover ends that."""
    cancelled: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case Claim():
                return replace(self, claim=event, attempts=event.attempt)
            case Setback():
                return replace(self, claim=None, handover=None, setbacks=(*self.setbacks, event))
            case Handover():
                return replace(self, handover=event, handovers=event.number, pause=None)
            case Pause():
                return replace(self, pause=event)
            case CancelAccepted() | CancelRequested():
                return replace(self, cancelled=True)
            case Outcome():
                return replace(self, claim=None, closed=True)
        return self

    def count(self, kind: str) -> int:
        """How many attempts failed in this way."""
        return sum(setback.failure.kind == kind for setback in self.setbacks)


class Claimant(TypedDict):
    attempt: int
    worker: str
    delivery: int


@dataclass(frozen=True)
class Job(Generic[R]):
    """A request, at the point where its next attempt may begin."""

    message: Envelope
    request: R
    seq: int
    """The request's place in the log."""
    lane: Lane[Work]
    claimant: Claimant
    held: AsyncExitStack
    """What the attempt holds. It is given back however the attempt ends, or fails to start."""

    @property
    def work(self) -> Work:
        return self.lane.state


Unclaimed: TypeAlias = Outcome | Setback | Handover | Pause


class MovedOn(Exception):
    """The lane changed while an attempt was being prepared, so its state must be judged anew."""


class Attempt(Protocol):
    @property
    def claim(self) -> Claim: ...

    async def run(self) -> Outcome | Setback: ...

    def cancelled(self) -> Outcome:
        """The partial result of a run that was stopped."""


class Effect(ABC, Generic[R]):
    """One kind of effect: a model call, a tool call, a coding job."""

    @abstractmethod
    async def begin(self, job: Job[R]) -> Attempt | Unclaimed:
        """The next attempt, not yet started; or an event that needs no claim."""

    @abstractmethod
    def failed(self, work: Work, reply_to: Route, failure: Failure) -> Outcome:
        """Close the lane, with no result from any attempt that is running."""

    def lost(self, request: R, work: Work) -> Setback | Outcome | None:
        """What to record when the claimant is gone. By default the effect is not repeated.

        With None, the attempt has gone on without its worker, and `begin` adopts it.
        """
        return self.failed(work, request.reply_to, OUTCOME_UNKNOWN)

    async def tidy(self, request: R, lane: Lane[Work]) -> None:
        """Give back what outlives a worker, once the lane has closed. Safe to repeat."""

    def must_finish(self, claim: Claim) -> bool:
        """Whether a clean stop should wait for this attempt."""
        return False

    def decisions(self, resume: Callable[[Pause, int], Handover] | None = None) -> Machine[Work]:
        """The decision queue's side of the lane, which needs no free slot for effects.

        An effect that pauses gives `resume`, which makes the handover with this number.
        """

        def react(work: Work, message: Envelope) -> Event:
            match event := message.data:
                case CancelRequested() if work.pause:
                    return CancelRequested(child=APPROVALS, reply_to=work.pause.reply_to)
                case CancelRequested() if work.claim:
                    return CancelAccepted()
                case CancelRequested():
                    return self.failed(work, event.reply_to, CANCELLED)
                case ApprovalResolved() if work.pause and work.cancelled:
                    return self.failed(work, work.pause.caller, CANCELLED)
                case ApprovalResolved() if work.pause and resume:
                    return resume(work.pause, work.handovers + 1)
            return InputIgnored(input=message.type)

        def give_up(work: Work, message: Envelope, failure: Failure) -> Event:
            cancel = cast(CancelRequested, message.data)
            return self.failed(work, work.pause.caller if work.pause else cancel.reply_to, failure)

        return Machine(lambda _: Work(), lambda _: None, react, give_up)


class Effects(Handler, Generic[R]):
    """Handles the queue of one kind of effect."""

    def __init__(self, log: Log, effect: Effect[R]) -> None:
        self._log = log
        self._effect = effect
        self._forks = Forks(log)
        self._unrepeatable: set[object] = set()

    def must_finish(self, task: asyncio.Task[None]) -> bool:
        return task in self._unrepeatable

    async def handle(self, delivery: Delivery) -> None:
        with suppress(Retired):
            await self._handle(delivery)

    async def _handle(self, delivery: Delivery) -> None:
        message, request, seq, handovers, lane = await self._open(delivery)
        if delivery.count > 1 or handovers:
            await lane.catch_up()
        while not (work := lane.state).closed and work.handovers == handovers and not work.pause:
            if work.claim and work.claim.delivery >= delivery.count:
                raise Superseded
            if ending := self._without_attempt(request, work) or await self._reused(request, lane):
                await lane.append(ending, cause=message)
                continue
            if (wait := _wait_left(lane)) > 0:
                raise Later(wait)
            claimant = Claimant(attempt=work.attempts + 1, worker=REPLICA, delivery=delivery.count)
            async with AsyncExitStack() as held:
                with suppress(MovedOn):
                    await self._try(Job(message, request, seq, lane, claimant, held))
        if lane.state.closed:
            await self._effect.tidy(request, lane)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        message, request, _, _, lane = await self._open(delivery)
        while not lane.state.closed:
            await lane.append(self._effect.failed(lane.state, request.reply_to, failure), message)
        await self._effect.tidy(request, lane)

    async def _open(self, delivery: Delivery) -> tuple[Envelope, R, int, int, Lane[Work]]:
        """The request, its sequence, how many handovers led to this delivery, and its lane."""
        message, seq, handovers = understood(await self._log.envelope(delivery)), delivery.seq, 0
        if isinstance(message.data, Handover):
            seq, handovers = message.data.request, message.data.number
            message = understood(await self._log.envelope(await self._log.at(seq)))
        assert message.to, "a request names the lane of its effect"
        id = LaneId(message.client, message.subject, message.to)
        request, fork = message.data, await self._forks.of(id)
        if fork and fork.model and isinstance(request, LlmRequested) and not request.job:
            request = request.model_copy(update={"model": fork.model})
        return message, cast(R, request), seq, handovers, Lane(self._log, id, Work())

    async def _try(self, job: Job[R]) -> None:
        attempt = await self._effect.begin(job)
        if isinstance(attempt, Unclaimed):
            await job.lane.append(attempt, cause=job.message)
            return
        if self._effect.must_finish(attempt.claim):
            self._unrepeatable.add(task := asyncio.current_task())
            job.held.callback(self._unrepeatable.discard, task)
        if await job.lane.append(attempt.claim, cause=job.message):
            await self._run(job.lane, attempt)

    def _without_attempt(self, request: R, work: Work) -> Event | None:
        if work.cancelled:
            return self._effect.failed(work, request.reply_to, CANCELLED)
        # Work that takes its worker down with it must not go round for ever.
        if work.count("interrupted") + bool(work.claim) > MAX_INTERRUPTIONS:
            return self._effect.failed(work, request.reply_to, INTERRUPTED)
        return self._effect.lost(request, work) if work.claim else None

    async def _reused(self, request: R, lane: Lane[Work]) -> Outcome | None:
        """In a fork: the recorded result, if the request has one."""
        if lane.seq or (fork := await self._forks.of(lane.id)) is None:
            return None
        outcome = (await self._forks.recording(lane.id, fork)).outcome(lane.id.name, request)
        if outcome is None and getattr(request, "leave", None) == FORK:
            return self._effect.failed(lane.state, request.reply_to, NO_LEAVE)
        return outcome

    async def _run(self, lane: Lane[Work], attempt: Attempt) -> None:
        def still_mine() -> bool:
            return lane.state.claim == attempt.claim

        running = asyncio.create_task(attempt.run())
        try:
            while not running.done() and still_mine() and not lane.state.cancelled:
                await asyncio.wait([running], timeout=WATCH_SECONDS)
                if not running.done():
                    await lane.catch_up()
        finally:
            await stop(running)
        while still_mine():
            result = attempt.cancelled() if running.cancelled() else running.result()
            if await lane.append(result):
                return
        if not lane.state.closed:
            raise Superseded


def _wait_left(lane: Lane[Work]) -> float:
    if lane.last and isinstance(setback := lane.last.data, Setback) and setback.wait:
        return setback.wait - (datetime.now(UTC) - lane.last.time).total_seconds()
    return 0
