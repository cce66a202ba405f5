"""One attempt: one request to one model."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from decimal import Decimal
from typing import Any, TypeVar

from shunter.prompting.tokens import TOO_LONG, likely_tokens, most_tokens
from shunter.protocols.openai_chat import thinking_fields
from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    Chat,
    Failure,
    Json,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    LlmStarted,
    Outcome,
    Response,
    Sampling,
    Usage,
)

from .. import decide
from ..catalog.models import Model
from ..faults import BROKEN, CALLER_GONE, Fault, stalled
from ..gpu.gpu_queue import GpuQueue
from ..gpu.tickets import Ticket
from ..inbound.link import CallerGone
from ..providers.errors import fault_of
from ..providers.openai_format import merged
from ..replies.assembly import Assembly
from ..replies.checking import Reply
from .gates import Demand, GpuSlot

PREEMPTED = Failure(kind="preempted", message="A foreground call needed the GPU.")
_WORDS_NOT_KEPT = "The server's words are not kept, as they may quote the prompt."

AfterFault = Callable[[Fault, dict[str, Any]], Outcome | AttemptFailed]
T = TypeVar("T")


class Exchange(ABC):
    """What is said to the model in one attempt, and what is done with its reply."""

    def __init__(
        self, model: Model, slot: GpuSlot, chat: Chat, assembly: Assembly, patience: float
    ) -> None:
        self.model = model
        self.slot = slot
        self.chat = chat
        self.sampling = chat.sampling or Sampling()
        """The sampling settings as they are sent, with what the config adds."""
        self.body: Json = {}
        """The request to the server, or to the model's provider."""
        self.ignored: list[str] = []
        self.billable = False
        """The request may have reached the model."""
        self.assembly = assembly
        self._first_token_seconds = model.timeout * patience
        self._accepted = False

    @abstractmethod
    async def run(self) -> Reply:
        """Send the request, and read its reply. Raises a Fault, or CallerGone."""

    @property
    def response(self) -> Response:
        return self.assembly.response

    @property
    def tools_as_schema(self) -> bool:
        return False

    @property
    def may_compact(self) -> bool:
        """Whether the provider may first summarise the prompt, and bill that as another call."""
        return False

    @property
    def demand(self) -> Demand:
        chat, marks = self.chat, [message.cache_control for message in self.chat.messages]
        stores = self.model.config.marks_cache(chat) or any(marks)
        hour = any(mark.get("ttl") for mark in marks if mark)
        output = self.sampling.max_tokens or 0
        return Demand(likely_tokens(chat), most_tokens(chat), output, stores, hour)

    async def heard(self, stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """The items of a server's stream. One that is empty only shows life."""
        began = time.monotonic()
        async with aclosing(stream):
            while True:
                async with self.listening():
                    item = await anext(stream, None)
                if item is None:
                    return
                self._accepted |= bool(item)
                yield item
                so_far = self.assembly
                if so_far.begun and not so_far.finish_reason and so_far.prompt_seconds is None:
                    so_far.prompt_seconds = time.monotonic() - began  # Unless the server tells.

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Bounds the server's silence, and turns whatever goes wrong into a Fault."""
        self.billable = True
        seconds = self._silence()
        try:
            async with asyncio.timeout(seconds) as limit:
                yield
        except Exception as error:
            raise stalled(seconds) if limit.expired() else self.fault_of(error) from None

    def fault_of(self, error: Exception) -> Fault:
        fault = fault_of(error, self.model.config, self.chat.tools)
        if fault.failure.code == TOO_LONG and (key := self.model.context_key):
            fix = f"{key} sets a context of {self.model.config.context}. Raise it, or remove it."
            message = f"{fault.failure.message.removesuffix('.')}. {fix}"
            fault = Fault("request_failed", TOO_LONG, message, retry=False)
        self.billable = self._accepted or fault.failure.code in (BROKEN, "stalled")
        # The request was accepted, so whatever status the error has, the fault isn't in it.
        fault.retry |= self._accepted and fault.failure.kind == "request_failed"
        return fault

    def _silence(self) -> float | None:
        """Ollama sends nothing while it collects a tool call, which may hold a whole file."""
        collects = bool(self.chat.tools and self.model.config.ollama_base)
        return (
            self.model.timeout
            if self.assembly.begun and not collects
            else self._first_token_seconds
        )


class ProviderExchange(Exchange):
    """An exchange in OpenAI's format, through the model's provider."""

    def _silence(self) -> float | None:
        return None if getattr(self.model.provider, "times_itself", False) else super()._silence()


class ModelAttempt:
    def __init__(
        self, request: LlmRequested, claim: LlmStarted, exchange: Exchange, after_fault: AfterFault
    ) -> None:
        self.claim = claim
        self._request = request
        self._exchange = exchange
        self._model = exchange.model
        self._slot = exchange.slot
        self._after_fault = after_fault
        self._began = time.monotonic()

    async def run(self) -> Outcome | AttemptFailed:
        self._began = time.monotonic()
        owner, ticket, reply_to = self._slot.owner, self._slot.ticket, self._request.reply_to
        result: Outcome | AttemptFailed
        try:
            async with self._until_preempted():
                reply = await self._run_exchange()
            reply = Reply(cut=reply.cut) if decide.is_textless(self._request) else reply
            result = LlmCompleted(**self._report(), **vars(reply), reply_to=reply_to)
        except TimeoutError:
            return LlmRetrying(**self._report(), failure=PREEMPTED)
        except CallerGone:
            return LlmFailed(**self._report(), reply_to=reply_to, failure=CALLER_GONE)
        except Fault as fault:
            if owner and fault.server_is_down and (server := self._model.config.server):
                owner.found_down(server)
            result = self._after_fault(fault, self._report())
            if decide.is_textless(self._request) and not fault.is_outage:
                message = f"It failed with {fault.failure.code}. {_WORDS_NOT_KEPT}"
                failure = fault.failure.model_copy(update={"message": message})
                result = result.model_copy(update={"failure": failure})
        if owner and ticket:
            self._tell_the_queue(owner, ticket, decide.caller_is_back(self._request, result))
        return result

    def cancelled(self) -> Outcome:
        return LlmFailed(**self._report(), reply_to=self._request.reply_to, failure=CANCELLED)

    def _tell_the_queue(self, owner: GpuQueue, ticket: Ticket, back: bool | None) -> None:
        usage, seconds = self._exchange.response.usage, self._exchange.assembly.prompt_seconds
        cached = (usage.cached_tokens or 0) if usage else 0
        if self._slot.use and self._slot.use.restored:
            seconds = None  # The time for a restored prompt says nothing of how fast it reads.
            if ticket.call and cached:
                owner.tally.restored(ticket.call, cached)
        if ticket.call and ticket.in_batch:
            owner.gpu.note_reading(
                ticket.call, usage.prompt_tokens - cached if usage else 0, seconds
            )
        owner.finished(ticket, back, seconds)

    async def _run_exchange(self) -> Reply:
        exchange, cache, use = self._exchange, self._slot.cache, self._slot.use
        try:
            return await exchange.run()
        finally:
            if cache and use:
                request = exchange.body
                if "think" in request:
                    request = request | thinking_fields(request["think"], own_server=True)
                cache.note_reply(
                    use, merged(self._model.config.options, request), exchange.response
                )
                cache.release(use)

    @asynccontextmanager
    async def _until_preempted(self) -> AsyncIterator[None]:
        """Runs a block that ends with TimeoutError if a foreground call takes the slot."""
        if (ticket := self._slot.ticket) is None:
            yield
            return
        if ticket.preempted:
            raise TimeoutError
        async with asyncio.timeout(None) as deadline:
            ticket.on_preempt = lambda: deadline.reschedule(0)
            try:
                yield
            finally:
                ticket.on_preempt = lambda: None

    def _report(self) -> dict[str, Any]:
        response, price = self._exchange.response, self._model.price
        usage = _believable_usage(response)
        cost, estimated = self.claim.reserved_usd, False
        if self.claim.free or not self._exchange.billable:
            cost = Decimal(0)
        elif price and usage:
            cost = price.of_usage(usage) if usage.cost is None else usage.cost
        elif cost is not None:
            estimated, bound = True, self._most_used(response)
            cost = min(cost, price.of_usage(bound)) if price and bound else cost
        if decide.is_textless(self._request):
            figures = response.model_dump(include={"finish_reason", "model_version", "usage"})
            response = Response(**figures)
        return {
            **self.claim.model_dump(include={"attempt", "model", "tier"}),
            "response": response,
            "chose_by_schema": self._exchange.tools_as_schema,
            "duration_ms": round((time.monotonic() - self._began) * 1000),
            "cost_usd": cost,
            "cost_estimated": estimated,
        }

    def _most_used(self, response: Response) -> Usage | None:
        """The most that a stopped reply can have used, if its prompt has been counted."""
        usage, exchange = response.usage, self._exchange
        if response.finish_reason or not (usage and usage.prompt_tokens) or exchange.may_compact:
            return None
        calls = (call.name + call.arguments for call in response.tool_calls)
        written = len("".join([response.text, *calls]).encode())
        if exchange.assembly.has_thought or not written:
            written = exchange.demand.output
        return usage.model_copy(update={"completion_tokens": max(written, usage.completion_tokens)})


def _believable_usage(response: Response) -> Usage | None:
    """The reported usage, unless it is a first count before the end, or a server's mere zeros."""
    if not (response.finish_reason and (usage := response.usage)):
        return None
    said = bool(response.text or response.reasoning or response.tool_calls)
    counted = usage.prompt_tokens > 0 and usage.completion_tokens >= said
    return usage if counted or (usage.cost or 0) > 0 else None
