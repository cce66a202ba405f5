"""Carries one model call over the bus, and its reply back. A caller who hangs up cancels it."""

import asyncio
import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from fastapi import Response
from starlette.types import Receive, Scope, Send

from shunter.base.cancellation import stop
from shunter.bus import streams, subjects
from shunter.bus.bodies import Bodies
from shunter.bus.queries import Unavailable
from shunter.engine.journal import Lane
from shunter_schemas import (
    CancelRequested,
    Event,
    Failure,
    Json,
    LlmCompleted,
    LlmDelta,
    LlmFailed,
    LlmRequested,
    ToolCall,
    Usage,
)

from ..context import request_timeout, wait_for_disconnect
from .calls import Caller

_HEARD = {kind.type for kind in (LlmDelta, LlmCompleted, LlmFailed)}
# With tools on offer, text that starts like this may turn out to be a tool call.
_MAY_BE_A_CALL = ("<", "{", "[", "`")
_STATUS_BY_CODE = {"unknown_model": 404, "too_long": 400, "tool_schema": 400, "http_400": 400}
_STATUS_BY_CODE |= {"too_dear": 402, "connection": 503, "stalled": 504}
_STATUS_BY_KIND = {"over_budget": 402, "rate_limited": 429, "safety_blocked": 400, "refused": 400}
_STOPPING = Failure(kind="interrupted", code="connection", message="The gateway is stopping.")
_CHANGED = Failure(
    kind="request_failed",
    code="broken",
    message="The reply broke off after part of it was sent. Ask again.",
)


@dataclass(frozen=True)
class Result:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    cut: bool = False
    usage: Usage | None = None
    duration_ms: int = 0
    vectors: list[list[float]] = field(default_factory=list)


class Dialect(ABC):
    """One protocol's format of a reply."""

    error: Callable[[int, str, str | None], Json]

    @abstractmethod
    def whole(self, id: str, result: Result) -> Json: ...


class StreamingDialect(Dialect):
    media_type: ClassVar[str]

    @abstractmethod
    def piece(self, id: str, text: str, reasoning: str) -> list[Json]: ...

    @abstractmethod
    def ending(self, id: str, result: Result) -> list[Json]:
        """The text that follows the last chunk."""

    @abstractmethod
    def frame(self, documents: list[Json], *, last: bool) -> str: ...


@dataclass(frozen=True)
class _CallerLane:
    closed: bool = False

    def after(self, event: Event) -> Self:
        return replace(self, closed=isinstance(event, CancelRequested))


class Relay(Response):
    """Answers with the whole reply."""

    def __init__(self, caller: Caller, request: LlmRequested, dialect: Dialect) -> None:
        super().__init__()
        self._caller = caller
        self._request = request
        self._dialect = dialect
        self._log = caller.link.log
        self._id = uuid.uuid4().hex if request.job else caller.scope.removeprefix("_call-")
        lane = subjects.LaneId(caller.client, caller.scope, request.reply_to.lane)
        self._lane = Lane(self._log, lane, _CallerLane())
        self._open = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        answering = asyncio.create_task(self._answer())
        listening = asyncio.create_task(wait_for_disconnect(receive))
        try:
            with self._caller.link.callers.waiting_for(self._lane.id.sibling(self._request.call)):
                await asyncio.wait([answering, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(answering, listening)
            await self._cancel()
        if not answering.cancelled():
            answering.result()

    async def _pass_on(self, delta: LlmDelta) -> bool:
        """Whether the reply can go on."""
        return True

    async def _succeed(self, result: Result) -> None:
        await self._reply(200, self._dialect.whole(self._id, result))

    async def _refuse(self, status: int, error: Json) -> None:
        await self._reply(status, error)

    async def _answer(self) -> None:
        async with request_timeout():
            await self._caller.link.admission.check_storage(len(self._request.model_dump_json()))
            self._open = True
            await self._lane.append(self._request, self._caller.traceparent)
        async with aclosing(self._events()) as events:
            async for event in events:
                if isinstance(event, LlmCompleted | LlmFailed):
                    self._open = False
                    return await self._finish(event)
                if isinstance(event, LlmDelta) and not await self._pass_on(event):
                    return await self._fail(_CHANGED)
        return await self._fail(_STOPPING)

    async def _events(self) -> AsyncGenerator[Event, None]:
        client, scope, _ = self._lane.id
        async with aclosing(self._caller.link.feed.follow(client, scope, self._lane.seq)) as feed:
            async for entry in feed:
                if subjects.type_of(entry.subject) in _HEARD:
                    envelope = await self._log.envelope(entry)
                    if getattr(envelope.data, "call", envelope.lane) == self._request.call:
                        yield envelope.data

    async def _finish(self, event: LlmCompleted | LlmFailed) -> None:
        raw = event.response
        result = Result(raw.text, raw.reasoning, (), True, raw.usage, event.duration_ms or 0)
        if isinstance(event, LlmCompleted):
            result = replace(result, text=event.text, tool_calls=event.tool_calls, cut=event.cut)
            if event.vectors:
                stored = await Bodies(self._log.nc, streams.REPLIES).get(event.vectors)
                result = replace(result, vectors=json.loads(stored))
        elif event.failure.code != "cut_off":  # Each protocol has a finish reason for that.
            return await self._fail(event.failure)
        return await self._succeed(result)

    async def _fail(self, failure: Failure) -> None:
        status = _STATUS_BY_CODE.get(failure.code or "") or _STATUS_BY_KIND.get(failure.kind, 502)
        await self._refuse(status, self._dialect.error(status, failure.message, failure.kind))

    async def _reply(self, status: int, document: Json) -> None:
        await self._start(status, "application/json")
        await self._send({"type": "http.response.body", "body": json.dumps(document).encode()})

    async def _start(self, status: int, media_type: str) -> None:
        headers = {
            "content-type": media_type,
            "x-shunter-call": self._lane.id.scope,
            "x-accel-buffering": "no",
            "x-should-retry": "false",  # OpenAI's clients would repeat what Shunter has repeated.
        }
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _cancel(self) -> None:
        cancel = CancelRequested(child=self._request.cancel_route, reply_to=self._request.reply_to)
        with suppress(Unavailable):
            async with request_timeout():
                while self._open and not self._lane.state.closed:
                    await self._lane.append(cancel)


class StreamingRelay(Relay):
    """The status is sent only with the first text, so that a refusal is still an HTTP error."""

    _dialect: StreamingDialect

    def __init__(self, caller: Caller, request: LlmRequested, dialect: StreamingDialect) -> None:
        # Text that is sent can't be taken back, as a repair or a preemption would need.
        # And in a task, the channel is for the task's own answer.
        if request.priority == "foreground" and not (request.chat.reply_schema or request.job):
            request = request.model_copy(update={"channel": "answer"})
        super().__init__(caller, request, dialect)
        self._started = False
        self._attempt = 0
        self._text = self._reasoning = self._unsent = ""

    async def _pass_on(self, delta: LlmDelta) -> bool:
        if self._request.channel != "answer" or delta.channel == "internal":
            return True
        if delta.attempt != self._attempt:
            if self._text:
                return False
            self._attempt, self._reasoning, self._unsent = delta.attempt, "", ""
        if delta.channel == "reasoning":
            await self._show(reasoning=delta.text)
            return True
        self._unsent += delta.text
        start = self._unsent.lstrip()
        unsure = not start or (self._request.chat.tools and start.startswith(_MAY_BE_A_CALL))
        if self._text or not unsure:
            await self._show(text=self._unsent)
            self._unsent = ""
        return True

    async def _succeed(self, result: Result) -> None:
        if not (result.text.startswith(self._text) or result.tool_calls):
            return await self._fail(_CHANGED)
        await self._show(result.text[len(self._text) :], result.reasoning[len(self._reasoning) :])
        return await self._write(self._dialect.ending(self._id, result), last=True)

    async def _refuse(self, status: int, error: Json) -> None:
        await (self._write([error], last=True) if self._started else self._reply(status, error))

    async def _show(self, text: str = "", reasoning: str = "") -> None:
        self._text += text
        self._reasoning += reasoning
        if text or reasoning:
            await self._write(self._dialect.piece(self._id, text, reasoning), last=False)

    async def _write(self, documents: list[Json], *, last: bool) -> None:
        if not self._started:
            self._started = True
            await self._start(200, self._dialect.media_type)
        body = self._dialect.frame(documents, last=last).encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": not last})
