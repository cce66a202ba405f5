"""The gates before an attempt: a slot, its turn under a rate limit, and the budget."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import NoReturn

from redis import RedisError

from shunter.base.cancellation import stopping
from shunter.bus.queries import Unavailable
from shunter.config.models import seconds_of
from shunter.config.settings import EffectiveSettings
from shunter.engine.effects import Job, LaneChanged
from shunter.engine.handler import RetryLater
from shunter.prompting.tokens import likely_tokens
from shunter.stores.rate_limits import RateLimits
from shunter_schemas import Attribution, Json, LlmQueued, LlmRequested, Principal, Wait

from .. import decide
from ..catalog.models import Model
from ..faults import refused
from ..gpu.caches.model_cache import ModelCache, SlotUse
from ..gpu.gpu_queue import GpuQueue
from ..gpu.instances import LoadRequest, own_keep_seconds
from ..gpu.tickets import Ticket
from ..money import budget
from ..money.decide import check_price
from ..money.ledger import Ledger, Reservation
from ..money.prices import Price

_OUTAGE_PAUSE = 1
# Each notice is a synced write, and a swap changes the cause for a whole backlog at once.
_MOST_NOTICES = {"foreground": 8, "background": 1}


@dataclass(frozen=True)
class GpuSlot:
    """A call's slot, if its model has a queue."""

    owner: GpuQueue | None = None
    ticket: Ticket | None = None
    num_ctx: int | None = None
    """The context that it must ask Ollama for, if any."""
    cache: ModelCache | None = None
    use: SlotUse | None = None
    """The slot of its llama.cpp server that the call must ask for, if that is being saved."""

    @property
    def fields(self) -> Json:
        """The fields with which a request asks for this context, or for this slot."""
        if self.use and self.use.is_pinned:
            return {"id_slot": self.use.slot.number}
        return {"context": self.num_ctx} if self.num_ctx else {}


@dataclass(frozen=True)
class Demand:
    """The tokens that an attempt may be charged for."""

    likely: int
    most: int
    """The likely and the largest size of the prompt."""
    output: int
    stores: bool = False
    for_an_hour: bool = False
    """Whether the prompt is written to the provider's cache, and for the longer time."""

    def cost(self, price: Price, prompt: int) -> Decimal:
        usual = price.of(prompt, self.output, written=prompt if self.stores else 0)
        return usual + price.for_an_hour(prompt) if self.for_an_hour else usual


async def take_slot(
    job: Job[LlmRequested],
    owner: GpuQueue,
    model: Model,
    load: LoadRequest,
    booked_to: Attribution,
    has_stand_in: bool,
) -> GpuSlot:
    """Wait in the GPU's queue. Raises a Fault if the call will not be admitted."""
    request, notices = job.request, 0
    age = max((datetime.now(UTC) - job.message.time).total_seconds(), 0)
    preemptible = decide.may_be_preempted(request, job.state)
    ticket = Ticket(
        job.lane.id, model.name, request.priority, time.monotonic() - age, preemptible, booked_to
    )
    ticket.thread, ticket.tokens = _thread_of(job), likely_tokens(request.chat)
    ticket.has_stand_in, ticket.load = has_stand_in, load
    ticket.keep_seconds = _keep_seconds(request, model)
    if outside := request.outside:
        ticket.peer, ticket.in_batch = outside.peer, outside.batch.id if outside.batch else None
    job.held.enter_context(owner.queued(ticket))
    while not stopping():
        await ticket.news.wait()
        ticket.news.clear()
        if owner.stopped:
            break
        if ticket.void:
            await job.lane.catch_up()
            raise LaneChanged
        if ticket.fault:
            raise ticket.fault
        if ticket.admitted:
            return GpuSlot(owner, ticket, ticket.num_ctx)
        if (wait := ticket.wait) and (
            notices < _MOST_NOTICES[request.priority] or wait.position is None  # An outage.
        ):
            notices += 1
            await _announce(job, model.name, wait, owner.device.name)
    raise RetryLater(0)


def _keep_seconds(request: LlmRequested, model: Model) -> float | None:
    """How long the queue keeps the model, by the `keep_alive` of the call or else of the config."""
    seconds = request.outside.keep_seconds if request.outside else None
    if seconds is None:
        seconds = seconds_of(model.config.kept_for)
    return None if seconds is None else own_keep_seconds(model.config, seconds)


def _thread_of(job: Job[LlmRequested]) -> str | None:
    """Calls that agree up to the first message of the user's are taken for one conversation."""
    request, messages = job.request, job.request.chat.messages
    if decide.is_in_a_batch(request):
        return None
    if not (request.chat.grows or (request.outside and request.action == "chat")):
        return None
    end = next((n for n, message in enumerate(messages) if message.role == "user"), len(messages))
    return str(hash((job.message.client, *(message.content for message in messages[: end + 1]))))


@dataclass(frozen=True)
class Gates:
    ledger: Ledger | None = None
    rate_limits: RateLimits | None = None

    async def pass_through(
        self,
        job: Job[LlmRequested],
        model: Model,
        demand: Demand | None,
        settings: EffectiveSettings,
        caller: Principal | None,
    ) -> Decimal | None:
        """The sum reserved for the attempt. Raises a Fault, NeedsApproval or RetryLater."""
        if model.price is None and model.needs_price:
            raise refused(
                "unknown_price",
                f'The price of model "{model.name}" is unknown, so no budget can cover it. Set '
                f"models.{model.name}.usd_per_million_input and _output; 0 means free.",
            )
        highest_cost = worst = None
        if model.price and demand:
            highest_cost = demand.cost(model.price, demand.likely)
            check_price(model.name, highest_cost, job.request.priority, settings)
            worst = demand.cost(model.price, demand.most)
        if (limit := model.config.requests_per_minute) and (
            wait := await self._turn(model.name, limit)
        ):
            await come_back_later(job, model.name, wait)
        if highest_cost is not None and worst is not None:
            await self._reserve(job, model.name, highest_cost, worst, settings, caller)
        return worst

    async def _turn(self, model: str, per_minute: int) -> Wait | None:
        assert self.rate_limits, "a worker with a rate limit has Redis"
        try:
            seconds = await self.rate_limits.take(model, per_minute)
        except RedisError:
            reason = f'Redis is down, so the requests of model "{model}" can\'t be counted.'
            return Wait(cause="rate_limit", reason=reason)
        reason = f'Model "{model}" is at its limit of {per_minute} requests a minute.'
        return (
            Wait(cause="rate_limit", reason=reason, expected_wait_seconds=seconds)
            if seconds
            else None
        )

    async def _reserve(
        self,
        job: Job[LlmRequested],
        model: str,
        cost: Decimal,
        worst: Decimal,
        settings: EffectiveSettings,
        caller: Principal | None,
    ) -> None:
        ledger = self.ledger
        assert ledger, "a worker with a paid model has a ledger"
        request, lane, attempt = job.request, job.lane.id, job.claimant["attempt"]
        reservation = Reservation(
            lane, attempt, model, agent_of(job), request.project, worst, caller
        )
        try:
            await budget.reserve(
                ledger, reservation, cost, settings, in_task=decide.in_task(request)
            )
        except Unavailable:
            reason = "PostgreSQL is down, and a paid call needs its ledger."
            await come_back_later(job, model, Wait(cause="ledger_down", reason=reason))

        async def settle() -> None:
            with suppress(Unavailable):  # Then the sweep does it.
                if not stopping():
                    await ledger.settle(lane, attempt)

        job.held.push_async_callback(settle)


def agent_of(job: Job[LlmRequested]) -> str:
    return job.request.agent or job.message.source.removeprefix("shunter/")


async def come_back_later(job: Job[LlmRequested], model: str, wait: Wait) -> NoReturn:
    await _announce(job, model, wait)
    raise RetryLater(wait.expected_wait_seconds or _OUTAGE_PAUSE)


async def _announce(job: Job[LlmRequested], model: str, wait: Wait, gpu: str | None = None) -> None:
    last = job.lane.last and job.lane.last.data
    if not (isinstance(last, LlmQueued) and last.cause == wait.cause):
        queued = LlmQueued(**dict(wait), call=job.request.call, model=model, gpu=gpu)
        if not await job.lane.append(queued, cause=job.message):
            raise LaneChanged
