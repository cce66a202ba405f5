"""One attempt: one request to one model."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager
from decimal import Decimal
from typing import Any

from shunter.bus import streams
from shunter.bus.bodies import Bodies
from shunter.bus.log import Log
from shunter.bus.subjects import NOBODY
from shunter.engine.effects import Job
from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    Embedding,
    Failure,
    Json,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    LlmStarted,
    Outcome,
    Response,
    Usage,
)

from . import decide, replies, schema_tools
from .assembly import Assembly, with_unopened_reasoning
from .deltas import Deltas
from .faults import BROKEN, Fault, refused
from .gates import GpuSlot
from .models import Model
from .openai_format import request_for
from .providers import Embedder
from .providers.errors import fault_of

PREEMPTED = Failure(kind="preempted", message="A foreground call needed the GPU.")

AfterFault = Callable[[Fault, dict[str, Any]], Outcome | AttemptFailed]


class ModelAttempt:
    def __init__(
        self,
        log: Log,
        job: Job[LlmRequested],
        claim: LlmStarted,
        model: Model,
        slot: GpuSlot,
        after_fault: AfterFault,
    ) -> None:
        self.claim = claim
        self._log = log
        self._request = job.request
        self._client = job.message.client
        self._model = model
        self._slot = slot
        self._after_fault = after_fault
        self._context = slot.ticket.context if slot.ticket else None
        self._deltas = Deltas(log, job.message, job.request.call, claim.attempt)
        self._assembly = Assembly()
        self._began = time.monotonic()
        self._billable = False
        """The request may have reached the model."""

    async def run(self) -> Outcome | AttemptFailed:
        self._began = time.monotonic()
        owner, ticket = self._slot.owner, self._slot.ticket
        result: Outcome | AttemptFailed
        try:
            async with self._until_preempted():
                how = self.claim.chat.embedding
                result = await (self._embed(how) if how else self._chat())
        except TimeoutError:
            return LlmRetrying(**self._report(), failure=PREEMPTED)
        except Fault as fault:
            if owner and fault.server_is_down and (server := self._model.config.server):
                owner.found_down(server)
            result = self._after_fault(fault, self._report())
        if owner and ticket:
            owner.finished(ticket, back=decide.caller_is_back(self._request, result))
        return result

    def cancelled(self) -> Outcome:
        return LlmFailed(**self._report(), reply_to=self._request.reply_to, failure=CANCELLED)

    @asynccontextmanager
    async def _until_preempted(self) -> AsyncIterator[None]:
        """Raises TimeoutError if a foreground call takes the slot."""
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

    async def _chat(self) -> LlmCompleted:
        try:
            async with aclosing(self._chunks()) as chunks:
                async for chunk in chunks:
                    self._show(self._assembly.add(chunk))
        finally:
            self._show(self._assembly.end())
            await self._deltas.close()
        reply = replies.check(self.claim.chat, self._response, self._request.call)
        if self._tools_as_schema:
            reply = schema_tools.restore(reply, self._request.call)
        return LlmCompleted(**self._report(), **vars(reply), reply_to=self._request.reply_to)

    async def _chunks(self) -> AsyncGenerator[Json, None]:
        marked = self._model.config.marks_cache(self.claim.chat)
        request = request_for(self.claim, cache_points=marked)
        request |= {"context": self._context} if self._context else {}
        async with aclosing(self._model.provider.stream(request)) as stream:
            first = True
            while True:
                async with self._listening(first=first):
                    chunk, first = await anext(stream, None), False
                if chunk is None:
                    return
                yield chunk

    async def _embed(self, how: Embedding) -> LlmCompleted:
        if not isinstance(provider := self._model.provider, Embedder):
            raise refused("no_embeddings", f'Model "{self._model.name}" gives no embeddings.')
        texts = [message.content for message in self.claim.chat.messages]
        async with self._listening(first=True):
            vectors, tokens = await provider.embed(texts, how, self._context)
        usage = tokens and {"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens}
        self._show(self._assembly.add({"usage": usage, "choices": [{"finish_reason": "stop"}]}))
        if len(vectors) != len(texts):
            message = f"The server sent {len(vectors)} vectors for {len(texts)} texts."
            raise Fault("request_failed", "incomplete", message, retry=True)
        store = Bodies(self._log.nc, streams.REPLIES)
        name = await store.put(json.dumps(vectors).encode(), self._client)
        return LlmCompleted(
            **self._report(), text="", vectors=name, reply_to=self._request.reply_to
        )

    @asynccontextmanager
    async def _listening(self, *, first: bool) -> AsyncIterator[None]:
        """Bounds the server's silence, and turns whatever goes wrong into a Fault."""
        self._billable = True
        try:
            async with asyncio.timeout(self._model.timeout):
                yield
        except TimeoutError:
            message = f"The request timed out: the server was silent for {self._model.timeout:g} s."
            raise Fault("request_failed", "stalled", message, retry=True) from None
        except Exception as error:
            fault = fault_of(error, self._model.config, self.claim.chat.tools)
            self._billable = not first or fault.failure.code == BROKEN
            # The request was accepted, so whatever status the error has, the fault isn't in it.
            fault.retry |= not first and fault.failure.kind == "request_failed"
            raise fault from None

    @property
    def _response(self) -> Response:
        """An outside caller has had the text as it came, and that can't be taken back."""
        response, outside = self._assembly.response, self._request.reply_to.queue == NOBODY
        return response if outside else with_unopened_reasoning(response)

    @property
    def _tools_as_schema(self) -> bool:
        asked = self._request.chat
        adapted = bool(asked.tools) and not self.claim.chat.tools
        return adapted and schema_tools.replies_by_choice(asked)

    def _show(self, pieces: Iterable[tuple[bool, str]]) -> None:
        channel = "internal" if self._tools_as_schema else self._request.channel
        for is_reasoning, text in pieces:
            self._deltas.add("reasoning" if is_reasoning else channel, text)

    def _report(self) -> dict[str, Any]:
        response, price = self._response, self._model.price
        usage = _believable_usage(response)
        cost, estimated = self.claim.reserved_usd, False
        if self.claim.free or not self._billable:
            cost = Decimal(0)
        elif price and usage:
            cost = price.of_usage(usage) if usage.cost is None else usage.cost
        else:
            estimated = cost is not None
        return {
            **self.claim.model_dump(include={"attempt", "model", "tier"}),
            "response": response,
            "duration_ms": round((time.monotonic() - self._began) * 1000),
            "cost_usd": cost,
            "cost_estimated": estimated,
        }


def _believable_usage(response: Response) -> Usage | None:
    """Before the end it may be a first count. And a server that doesn't count may send zeros."""
    if not (response.finish_reason and (usage := response.usage)):
        return None
    said = bool(response.text or response.reasoning or response.tool_calls)
    counted = usage.prompt_tokens > 0 and usage.completion_tokens >= said
    return usage if counted or (usage.cost or 0) > 0 else None
