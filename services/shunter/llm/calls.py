"""The model call as an effect: one attempt is one request to one model, always streamed."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from shunter.runtime.effects import INTERRUPTED, Attempt, Claimant, Effect, Work
from shunter.runtime.log import Log
from shunter.runtime.prompts import Prompts
from shunter_schemas import (
    CANCELLED,
    Envelope,
    Failure,
    Json,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    LlmRetrying,
    LlmStarted,
    Outcome,
    Route,
    Setback,
)

from . import decide, replies, schema_tools
from .assembly import Assembly
from .deltas import Deltas
from .faults import Fault, fault_of
from .models import FREE, Model
from .openai_format import request_for


class CallModel(Effect[LlmRequested]):
    def __init__(self, log: Log, prompts: Prompts, model: Model) -> None:
        self._log = log
        self._prompts = prompts
        self._model = model

    async def begin(
        self, message: Envelope, request: LlmRequested, work: Work, claimant: Claimant
    ) -> Attempt:
        model = self._model
        if decide.refused_tools(work):
            model.native_tools = False
        chat = decide.next_chat(self._prompts, request.chat, work)
        if chat.tools and not await model.has_native_tools():
            chat = schema_tools.adapt(self._prompts, chat)
        claim = LlmStarted(
            **claimant,
            action=request.action,
            model=model.name,
            model_id=model.config.id,
            temperature=model.config.temperature,
            max_output_tokens=model.config.max_output_tokens,
            free=model.price == FREE,
            chat=chat,
        )
        deltas = Deltas(self._log, message, request.call, claim.attempt)
        return _Attempt(claim, request, work, model, deltas)

    def lost(self, request: LlmRequested, work: Work) -> Setback:
        return LlmRetrying(**_unreported(work), failure=INTERRUPTED)

    def failed(self, work: Work, reply_to: Route, failure: Failure) -> Outcome:
        return LlmFailed(**_unreported(work), reply_to=reply_to, failure=failure)


def _unreported(work: Work) -> dict[str, Any]:
    """What can be said of the open attempt, if there is one, without its worker."""
    if not isinstance(work.claim, LlmStarted):
        return {"attempt": 0, "cost_usd": Decimal(0)}
    return {"attempt": work.claim.attempt, "cost_usd": Decimal(0) if work.claim.free else None}


@dataclass
class _Attempt:
    claim: LlmStarted
    request: LlmRequested
    work: Work
    model: Model
    deltas: Deltas
    assembly: Assembly = field(default_factory=Assembly)
    began: float = field(default_factory=time.monotonic)
    turned_away: bool = False
    """The request failed before its first chunk, so there is nothing to pay."""

    async def run(self) -> Outcome | Setback:
        self.began = time.monotonic()
        try:
            await self._receive()
            reply = replies.check(self.claim.chat, self.assembly.response, self.request.call)
            if self.request.chat.tools and not self.claim.chat.tools:
                reply = schema_tools.restore(reply, self.request.call)
        except Fault as fault:
            return self._after(fault)
        return LlmCompleted(**self._report(), **vars(reply), reply_to=self.request.reply_to)

    def cancelled(self) -> Outcome:
        return LlmFailed(**self._report(), reply_to=self.request.reply_to, failure=CANCELLED)

    async def _receive(self) -> None:
        try:
            async with aclosing(self._chunks()) as chunks:
                async for chunk in chunks:
                    self._show(self.assembly.add(chunk))
        finally:
            self._show(self.assembly.end())
            await self.deltas.close()

    async def _chunks(self) -> AsyncGenerator[Json, None]:
        config, received = self.model.config, False
        try:
            async with aclosing(self.model.provider.stream(request_for(self.claim))) as stream:
                while True:
                    async with asyncio.timeout(config.timeout):
                        chunk = await anext(stream, None)
                    if chunk is None:
                        return
                    received = True
                    yield chunk
        except TimeoutError:
            message = f"The request timed out: the server was silent for {config.timeout:g} s."
            raise Fault("request_failed", "stalled", message, retry=True) from None
        except Exception as error:
            self.turned_away = not received
            raise fault_of(error, config.api_key) from None

    def _show(self, pieces: Iterable[tuple[bool, str]]) -> None:
        for is_reasoning, text in pieces:
            self.deltas.add("reasoning" if is_reasoning else self.request.channel, text)

    def _after(self, fault: Fault) -> Outcome | Setback:
        wait = decide.wait_before_retry(self.work, fault, self.model.config.attempts)
        if wait is not None:
            return LlmRetrying(**self._report(), failure=fault.failure, wait=wait)
        tries = f" after {self.claim.attempt} attempts" if self.claim.attempt > 1 else ""
        message = f'Model "{self.model.name}" gave no usable reply{tries}. {fault.failure.message}'
        failure = fault.failure.model_copy(update={"message": message})
        return LlmFailed(**self._report(), reply_to=self.request.reply_to, failure=failure)

    def _report(self) -> dict[str, Any]:
        response, price = self.assembly.response, self.model.price
        cost: Decimal | None = None
        if self.claim.free or self.turned_away:
            cost = Decimal(0)
        elif price and response.usage:
            cost = price.of(response.usage)
        return {
            "attempt": self.claim.attempt,
            "response": response,
            "duration_ms": round((time.monotonic() - self.began) * 1000),
            "cost_usd": cost,
        }
