"""Runs one outside call that a gateway has offered directly, with no wait for the log."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any, Literal, NoReturn, TypeAlias

import structlog
from nats import errors

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.callers import Ending, Offer, pack
from shunter.bus.leases import replica_id
from shunter.bus.log import Conflict, new_envelope
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import Attempt, Claimant, Job, Unclaimed
from shunter.engine.handler import RetryLater
from shunter.engine.journal import Lane
from shunter.protocols import with_chat
from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    AttemptReport,
    Envelope,
    LlmRequested,
    LlmResumed,
)

from ..calls.preparing import failed, prepare_attempt
from ..calls.routed import RoutedCall, route_call
from ..calls.services import Services
from ..decide import ENTRANCE
from ..faults import CALLER_GONE, Fault
from ..gpu.placement import Device
from .link import CallerGone, TakenOver
from .record import QUICK_SECONDS, CallRecord
from .slots import DirectSlots

Interruption: TypeAlias = Literal["hung_up", "taken_over", "needs_the_log"]

logger = structlog.get_logger()


class _NeedsTheLog(Exception):
    """The call is paid, or this replica has no room for it."""


class _PassedOn(Exception):
    """The replica that leads the GPU of its model has the call."""


class DirectCall:
    _record: CallRecord
    _requested: Envelope

    def __init__(self, services: Services, slots: DirectSlots, offer: Offer, body: bytes) -> None:
        assert offer.request.outside
        self.link = services.link_to(offer.request.outside, direct=True, body=body)
        self._services = services
        self._slots = slots
        self._offer = offer
        self._body = body
        self._interrupted: asyncio.Future[Interruption] = asyncio.get_running_loop().create_future()
        self._running: Attempt | None = None
        self._writing: asyncio.Task[None] | None = None
        self._is_open = False
        self._is_passing_on = False

    @property
    def is_running(self) -> bool:
        """Whether a model has the call, so that its caller may have had half of the reply."""
        return self._running is not None

    @property
    def has_ended(self) -> bool:
        """Whether only its record is left to write."""
        return self._is_open and self._record.state.closed

    def interrupt(self, cause: Interruption) -> None:
        if not self._interrupted.done():
            self._interrupted.set_result(cause)

    def write_even_if_full(self) -> None:
        if self._is_open:
            self._record.write_even_if_full()

    async def serve(self) -> None:
        """Returns once the call has ended or has been handed over, and its record is written."""
        with suppress(CallerGone, TakenOver):
            self._open(with_chat(self._offer.request, await self.link.body()))
            timer = asyncio.get_running_loop().call_later(QUICK_SECONDS, self._start_writing)
            try:
                ending = await self._work_until_interrupted()
                timer.cancel()
                await self._end(ending)
            finally:
                timer.cancel()
                if self._writing:
                    await stop(self._writing)

    def _open(self, request: LlmRequested) -> None:
        offer = self._offer
        self._requested = new_envelope(request, offer.lane, 1, "gateway", offer.traceparent)
        self._record, self._is_open = CallRecord(self._services.log, self._requested), True
        if offer.routing:
            self._record.assume_routed(offer.routing)

    async def _work_until_interrupted(self) -> Interruption | Literal["closed", "passed_on"]:
        if self._interrupted.done():
            return self._interrupted.result()
        working = asyncio.create_task(self._work())
        try:
            either: list[asyncio.Future[Any]] = [working, self._interrupted]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(working)
        if self._record.state.closed:
            return "closed"
        if working.cancelled():
            return self._interrupted.result()
        match error := working.exception():
            case _PassedOn():
                return "passed_on"
            case TakenOver():
                return "taken_over"
            case _NeedsTheLog():
                return "needs_the_log"
        logger.error("call.failed", exc_info=error)  # By the log, it is tried again.
        return "needs_the_log"

    async def _end(self, ending: Interruption | Literal["closed", "passed_on"]) -> None:
        match ending:
            case "closed":
                await self._finish()
                await self._write_the_rest()
            case "hung_up":
                await self._cancel()
            case "needs_the_log":
                try:
                    await self._hand_to_the_log()
                except CallerGone:
                    if not self._record.is_begun:  # Else whoever gets its request closes it.
                        await self._cancel()

    async def _cancel(self) -> None:
        if self._running:
            await self._record.append(self._running.cancelled())
        else:
            cancelled = failed(self._record.state, self._offer.request.reply_to, CANCELLED)
            await self._record.append(cancelled, cause=self._requested)
        await self._write_the_rest()

    async def _finish(self) -> None:
        outcome = self._record.last and self._record.last.data
        assert isinstance(outcome, AttemptReport)
        ending = Ending(outcome.attempt, getattr(outcome, "failure", None))
        with suppress(CallerGone):
            await self.link.finish(ending)

    async def _hand_to_the_log(self) -> None:
        record = self._record
        if record.is_empty:
            return await self.link.use_the_log(is_recorded=False)
        record.write_even_if_full()
        await self._write_the_rest()
        await self.link.use_the_log(is_recorded=True)
        # The request's own delivery may be waiting for its next look at the call.
        lane = Lane(self._services.log, record.id, EffectState())
        await lane.catch_up()
        if record.request_seq and lane.seq == record.seq:
            again = {"call": record.id.name, "request": record.request_seq, "number": 1}
            await lane.append(LlmResumed(**again, queue=ENTRANCE), self._requested)
        return None

    async def _work(self) -> None:
        record = self._record
        while not record.state.closed:
            try:
                async with AsyncExitStack() as held:
                    await self._attempt(held)
            except RetryLater as later:
                await asyncio.sleep(later.seconds)
                continue
            if record.last and isinstance(record.last.data, AttemptFailed):
                await asyncio.sleep(record.last.data.wait or 0)

    async def _attempt(self, held: AsyncExitStack) -> None:
        record, request = self._record, self._requested.data
        assert isinstance(request, LlmRequested)
        claimant = Claimant(attempt=record.state.attempts + 1, worker=replica_id(), delivery=0)
        job = Job(self._requested, request, 0, record, claimant, held)
        attempt: Attempt | Unclaimed
        try:
            call = await route_call(self._services, job, self.link)
        except Fault as fault:
            attempt = failed(record.state, request.reply_to, fault.failure)
        except CallerGone:
            attempt = failed(record.state, request.reply_to, CALLER_GONE)
        else:
            attempt = await self._prepare(call)
        if isinstance(attempt, Unclaimed):
            await record.append(attempt, cause=self._requested)
            return
        await record.append(attempt.claim, cause=self._requested)
        self._running = attempt
        await record.append(await attempt.run())
        self._running = None

    async def _prepare(self, call: RoutedCall) -> Attempt | Unclaimed:
        services = self._services
        if not call.model.free:
            raise _NeedsTheLog
        device = services.catalog.device_of(call.model.name)
        gpu = services.owned.get(device.name) if device else None
        if device and gpu is None:
            await self._pass_on(call, device)
        if (gpu and gpu.stopped) or not self._slots.take(call, device):
            raise _NeedsTheLog
        return await prepare_attempt(services, call, gpu)

    async def _pass_on(self, call: RoutedCall, device: Device) -> NoReturn:
        """Pass the call to its GPU's leader.

        If a record of it is begun, it goes by the log instead.
        """
        if not self._record.is_empty or self._offer.routing:
            raise _NeedsTheLog
        message = pack(self._offer.model_copy(update={"routing": call.routing}), self._body)
        self._is_passing_on = True
        try:
            await self._services.log.nc.request(subjects.direct_calls_for(device.key), message)
        except errors.NoRespondersError:
            self._is_passing_on = False
            raise _NeedsTheLog from None
        except (errors.Error, TimeoutError):
            pass  # If the leader doesn't have it, the gateway soon sends it by the log.
        raise _PassedOn

    def _start_writing(self) -> None:
        if self._writing is None and not self._is_passing_on:
            self._writing = asyncio.create_task(self._write())

    async def _write_the_rest(self) -> None:
        self._record.complete()
        await (self._writing or self._write())

    async def _write(self) -> None:
        is_traced = self._services.catalog.config.otlp_endpoint is not None
        try:
            await self._record.write(in_full=is_traced)
        except Conflict:
            self.interrupt("taken_over")
