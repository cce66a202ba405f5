"""The model call as an effect of the log: it is routed, put in its queue, and attempted."""

from shunter.engine.allowance import pause
from shunter.engine.effect_state import EffectState
from shunter.engine.effects import INTERRUPTED, Attempt, Effect, Job, Unclaimed
from shunter.engine.handler import RetryLater
from shunter.engine.journal import Lane
from shunter.engine.overflow import Overflow, Share
from shunter_schemas import (
    AttemptFailed,
    Claim,
    CloudAction,
    Failure,
    Fork,
    LlmRequested,
    LlmRetrying,
    LlmRouted,
    LlmStarted,
    Outcome,
    Priority,
    Route,
)

from ..faults import CALLER_GONE, Fault
from ..gpu.gpu_queue import GpuQueue
from ..inbound.link import CallerGone
from .preparing import failed, prepare_attempt, report_without_worker
from .routed import RoutedCall, manages, route_call
from .services import Services


def direct_queue(priority: Priority) -> str:
    """The queue for calls to models that have no queue of their own."""
    return f"direct-{priority}"


class CallModel(Effect[LlmRequested]):
    """Serves one queue, and hands over the calls that belong in another.

    At the entrance, foreground calls that need no GPU share `in_place` slots, and are run at once.
    That saves them a hop, and leaves the entrance free slots for routing.
    """

    def __init__(
        self,
        services: Services,
        queue: str,
        gpu: GpuQueue | None = None,
        overflow: Overflow | None = None,
        in_place: int = 0,
    ) -> None:
        self._services = services
        self._queue = queue
        self._gpu = gpu
        self._overflow = overflow
        self._in_place = Share(in_place)

    async def take_over(self, request: LlmRequested, lane: Lane[EffectState]) -> None:
        """A direct call's request is in the log only in case that its worker dies."""
        if not (request.outside and request.outside.direct):
            return
        await lane.catch_up()
        if lane.state.closed or lane.state.requeues:
            return
        try:
            if await self._services.link_to(request.outside).is_served_directly():
                raise RetryLater(self._services.lease_seconds / 4)
        except CallerGone:
            while not lane.state.closed:
                await lane.append(failed(lane.state, request.reply_to, CALLER_GONE))
        await lane.catch_up()

    async def begin(self, job: Job[LlmRequested]) -> Attempt | Unclaimed:
        outside = job.request.outside
        link = self._services.link_to(outside) if outside else None
        try:
            call = await route_call(self._services, job, link)
        except Fault as fault:
            return failed(job.state, job.request.reply_to, fault.failure)
        except CallerGone:
            return failed(job.state, job.request.reply_to, CALLER_GONE)
        request, routing = call.request, call.routing
        if call.choices.must_ask(request.model, routing):
            wish = CloudAction(model=routing.model, reason=routing.reason, project=request.project)
            return pause(request, job.seq, wish, call.settings)
        if queue := await self._other_queue(call):
            number = job.state.requeues + 1
            return LlmRouted(
                **dict(routing), call=request.call, queue=queue, request=job.seq, number=number
            )
        return await prepare_attempt(self._services, call, self._gpu)

    def must_finish(self, claim: Claim) -> bool:
        """An outside caller may have had half of the reply, so no other replica can give it."""
        return isinstance(claim, LlmStarted) and claim.outside

    def lost(self, request: LlmRequested, state: EffectState) -> AttemptFailed:
        return LlmRetrying(**report_without_worker(state), failure=INTERRUPTED)

    def in_fork(self, request: LlmRequested, fork: Fork) -> LlmRequested:
        """A fork's model serves the task's own calls, and not a coding agent's."""
        if fork.model and not request.job:
            return request.model_copy(update={"model": fork.model})
        return request

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        return failed(state, reply_to, failure)

    async def _other_queue(self, call: RoutedCall) -> str | None:
        """The queue that the call belongs in, unless it is to run in this one."""
        priority, held = call.request.priority, call.job.held
        device = self._services.catalog.device_of(call.model.name)
        if device and not manages(call.request):
            shared = device.queue(priority)
        else:
            shared = direct_queue(priority)
        if self._overflow and self._overflow.shared == shared:
            return await self._overflow.elsewhere(self._queue, call.party, held)
        if shared == direct_queue("foreground") and self._in_place.take(call.party, held):
            return None
        return None if shared == self._queue else shared
