"""Runs effects: claim the lane, work, and append the result on top of that claim."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, Protocol, TypeAlias, TypedDict, TypeVar, cast

from shunter.base.cancellation import stop
from shunter.bus.leases import replica_id
from shunter.bus.log import Log
from shunter.bus.retired import Retired
from shunter.bus.subjects import LaneId
from shunter_schemas import (
    APPROVALS,
    CANCELLED,
    ApprovalResolved,
    AttemptFailed,
    CancelAccepted,
    CancelRequested,
    Claim,
    Envelope,
    Event,
    Failure,
    Fork,
    InputIgnored,
    Outcome,
    Pause,
    Request,
    Requeued,
    Route,
)

from .decisions import Machine
from .effect_state import EffectState
from .forks import Forks
from .handler import Delivery, Handler, RetryLater, Superseded
from .journal import Lane, require_known
from .recording import needs_recorded_result

R = TypeVar("R", bound=Request)

INTERRUPTED = Failure(kind="interrupted", message="The worker stopped before it had a result.")
OUTCOME_UNKNOWN = Failure(
    kind="outcome_unknown",
    message="The worker stopped while this ran, so it may or may not have taken effect.",
)
NOT_APPROVED = Failure(
    kind="needs_approval",
    message="It was not run: the approval was for a recorded call. Make the call again.",
)
LOG_FULL = Failure(
    kind="refused",
    code="log_full",
    message="It was not run, as the log is full and stays so. Raise log_max_gb.",
)
MAX_INTERRUPTIONS = 5
_FULL_LOG_PAUSE = 2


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
    lane: Lane[EffectState]
    claimant: Claimant
    held: AsyncExitStack
    """What the attempt holds. It is given back however the attempt ends, or fails to start."""

    @property
    def state(self) -> EffectState:
        return self.lane.state


Unclaimed: TypeAlias = Outcome | AttemptFailed | Requeued | Pause
Running: TypeAlias = asyncio.Task[Outcome | AttemptFailed]


class LaneChanged(Exception):
    """The lane changed while an attempt was being prepared, so its state must be judged anew."""


class Attempt(Protocol):
    @property
    def claim(self) -> Claim: ...

    async def run(self) -> Outcome | AttemptFailed: ...

    def cancelled(self) -> Outcome:
        """The partial result of a run that was stopped."""


class Effect(ABC, Generic[R]):
    """One kind of effect: a model call, a tool call, a coding job."""

    @abstractmethod
    async def begin(self, job: Job[R]) -> Attempt | Unclaimed:
        """The next attempt, not yet started; or an event that needs no claim."""

    @abstractmethod
    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        """Close the lane, with no result from any attempt that is running."""

    def lost(self, request: R, state: EffectState) -> AttemptFailed | Outcome | None:
        """The event to record when the claimant is gone. By default the effect is not repeated.

        With None, the attempt has gone on without its worker, and `begin` adopts it.
        """
        return self.failed(state, request.reply_to, OUTCOME_UNKNOWN)

    async def take_over(self, request: R, lane: Lane[EffectState]) -> None:
        """Settle an attempt that began without a delivery.

        Raises RetryLater while that still runs.
        """

    def in_fork(self, request: R, fork: Fork) -> R:
        """The request, with the changes that its task's fork asks for."""
        return request

    async def tidy(self, request: R, lane: Lane[EffectState]) -> None:
        """Give back what outlives a worker, once the lane has closed. Safe to repeat."""

    def must_finish(self, claim: Claim) -> bool:
        """Whether a clean stop should wait for this attempt."""
        return False

    def decisions(
        self, resume: Callable[[Pause, int], Requeued] | None = None
    ) -> Machine[EffectState]:
        """The decision queue's side of the lane, which needs no free slot for effects.

        An effect that pauses gives `resume`, which makes the `Requeued` event with this number.
        """

        def react(state: EffectState, message: Envelope) -> Event:
            match event := message.data:
                case CancelRequested() if state.pause:
                    return CancelRequested(child=APPROVALS, reply_to=state.pause.reply_to)
                case CancelRequested() if state.claim:
                    return CancelAccepted()
                case CancelRequested():
                    return self.failed(state, event.reply_to, CANCELLED)
                case ApprovalResolved() if state.pause and state.cancelled:
                    return self.failed(state, state.pause.caller, CANCELLED)
                case ApprovalResolved() if state.pause and resume:
                    return resume(state.pause, state.requeues + 1)
            return InputIgnored(input=message.type)

        def give_up(state: EffectState, message: Envelope, failure: Failure) -> Event:
            cancel = cast(CancelRequested, message.data)
            return self.failed(
                state, state.pause.caller if state.pause else cancel.reply_to, failure
            )

        return Machine(lambda _: EffectState(), lambda _: None, react, give_up)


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
        message, request, seq, requeues, lane = await self._open(delivery)
        if delivery.count > 1 or requeues:
            await lane.catch_up()
        await self._effect.take_over(request, lane)
        while not (state := lane.state).closed and state.requeues == requeues and not state.pause:
            if state.claim and state.claim.delivery >= delivery.count:
                raise Superseded
            if ending := self._without_attempt(request, state) or await self._reused(request, lane):
                await lane.append(ending, cause=message)
                continue
            if (wait := _wait_left(lane)) > 0:
                raise RetryLater(wait)
            if not state.claim and (seconds := await self._log.room.seconds_full()) is not None:
                if seconds < self._log.tuning.full_log_patience:
                    raise RetryLater(_FULL_LOG_PAUSE)
                await lane.append(self._effect.failed(state, request.reply_to, LOG_FULL), message)
                continue
            claimant = Claimant(
                attempt=state.attempts + 1, worker=replica_id(), delivery=delivery.count
            )
            async with AsyncExitStack() as held:
                with suppress(LaneChanged):
                    await self._try(Job(message, request, seq, lane, claimant, held))
        if lane.state.closed:
            await self._effect.tidy(request, lane)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        message, request, _, _, lane = await self._open(delivery)
        while not lane.state.closed:
            await lane.append(self._effect.failed(lane.state, request.reply_to, failure), message)
        await self._effect.tidy(request, lane)

    async def _open(self, delivery: Delivery) -> tuple[Envelope, R, int, int, Lane[EffectState]]:
        """The request, its sequence, the number of requeues before this delivery, and its lane."""
        message, seq, requeues = require_known(await self._log.envelope(delivery)), delivery.seq, 0
        if isinstance(message.data, Requeued):
            seq, requeues = message.data.request, message.data.number
            message = require_known(await self._log.envelope(await self._log.at(seq)))
        assert message.to, "a request names the lane of its effect"
        id = LaneId(message.client, message.subject, message.to)
        request = cast(R, message.data)
        if fork := await self._forks.of(id):
            request = self._effect.in_fork(request, fork)
        return message, request, seq, requeues, Lane(self._log, id, EffectState())

    async def _try(self, job: Job[R]) -> None:
        attempt = await self._effect.begin(job)
        if isinstance(attempt, Unclaimed):
            await job.lane.append(attempt, cause=job.message)
            return
        if self._effect.must_finish(attempt.claim):
            self._unrepeatable.add(task := asyncio.current_task())
            job.held.callback(self._unrepeatable.discard, task)
        if not await job.lane.append(attempt.claim, cause=job.message):
            return
        running = asyncio.create_task(attempt.run())
        try:
            await self._watch(job.lane, attempt.claim, running)
        finally:
            await stop(running)
        await _record_result(job.lane, attempt, running)

    def _without_attempt(self, request: R, state: EffectState) -> Event | None:
        if state.cancelled:
            return self._effect.failed(state, request.reply_to, CANCELLED)
        # Work that takes its worker down with it must not go round for ever.
        if state.count("interrupted") + (1 if state.claim else 0) > MAX_INTERRUPTIONS:
            return self._effect.failed(state, request.reply_to, INTERRUPTED)
        return self._effect.lost(request, state) if state.claim else None

    async def _reused(self, request: R, lane: Lane[EffectState]) -> Outcome | None:
        """The recorded result that a fork reuses for this request, if there is one."""
        if lane.seq or (fork := await self._forks.of(lane.id)) is None:
            return None
        outcome = (await self._forks.recording(lane.id, fork)).outcome(lane.id.name, request)
        if outcome is None and needs_recorded_result(request):
            return self._effect.failed(lane.state, request.reply_to, NOT_APPROVED)
        return outcome

    async def _watch(self, lane: Lane[EffectState], claim: Claim, running: Running) -> None:
        """Wait until the attempt ends, is cancelled, or is taken over by another worker."""
        while not running.done() and lane.state.claim == claim and not lane.state.cancelled:
            await asyncio.wait([running], timeout=self._log.tuning.effect_watch)
            if not running.done():
                await lane.catch_up()


async def _record_result(lane: Lane[EffectState], attempt: Attempt, running: Running) -> None:
    while lane.state.claim == attempt.claim:
        result = attempt.cancelled() if running.cancelled() else running.result()
        if await lane.append(result):
            return
    if not lane.state.closed:
        raise Superseded


def _wait_left(lane: Lane[EffectState]) -> float:
    if (
        lane.last
        and isinstance(failed_attempt := lane.last.data, AttemptFailed)
        and failed_attempt.wait
    ):
        return failed_attempt.wait - (datetime.now(UTC) - lane.last.time).total_seconds()
    return 0
