"""A scope's events as spans: one for the whole, and one for each lane, attempt and approval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from types import UnionType
from typing import NamedTuple

from shunter.bus.queues import worker_of
from shunter_schemas import (
    APPROVALS,
    PLAN,
    ApprovalDecided,
    ApprovalRequested,
    AttemptFailed,
    Claim,
    CodingAdopted,
    Envelope,
    Failure,
    GoalStarted,
    Json,
    LlmQueued,
    LlmRequested,
    LlmStarted,
    Outcome,
    Request,
    TaskClosed,
    TaskSubmitted,
    TurnStarted,
)

from . import attributes
from .attributes import Description

_MOST_NOTES = 128


class Note(NamedTuple):
    """An event, as a mark on its lane's span."""

    name: str
    time: datetime
    attributes: Json


@dataclass(frozen=True)
class Span:
    key: str
    """Unique in the log, and the same whenever the span is derived."""
    parent: str | None
    name: str
    worker: str
    start: datetime
    end: datetime
    attributes: Json
    error: str | None
    replica: str | None = None
    calls_out: bool = False
    notes: Sequence[Note] = ()


def spans_of(history: Sequence[Envelope], *, with_content: bool) -> list[Span]:
    """The root comes first. There are none if the scope's beginning has left the log."""
    if not isinstance(history[0].data, TaskSubmitted | Request):
        return []
    return list(_Scope(history, with_content).spans())


class _Scope:
    def __init__(self, history: Sequence[Envelope], with_content: bool) -> None:
        self._first, self._last = history[0], history[-1]
        self._with_content = with_content
        self._lanes: dict[str, list[Envelope]] = defaultdict(list)
        self._openers: dict[str, Envelope] = {}
        """The event that gave each lane its work."""
        for envelope in history:
            self._lanes[envelope.lane].append(envelope)
            opens = isinstance(envelope.data, Request | GoalStarted | TaskSubmitted | TurnStarted)
            if opens and envelope.to:
                self._openers.setdefault(envelope.to, envelope)

    def spans(self) -> Iterator[Span]:
        if isinstance(self._first.data, TaskSubmitted):
            yield self._task()
        for lane, opener in self._openers.items():
            yield self._lane(lane, opener)
            if isinstance(opener.data, Request):
                yield from self._attempts(lane, opener.data)
        yield from self._approvals()

    def _task(self) -> Span:
        events = self._lanes[PLAN.lane]
        closing = _first_of(events, TaskClosed) or self._last
        about = attributes.of_task([envelope.data for envelope in events])
        return self._span(PLAN.lane, None, "planner", about, self._first, closing, notes=events)

    def _lane(self, lane: str, opener: Envelope) -> Span:
        """From the request to the answer, so it covers the waits that its attempts leave out."""
        event, events = opener.data, self._lanes[lane]
        assert event.route
        job = event.job if isinstance(event, LlmRequested) else None
        parent = self._parent(PLAN.lane if isinstance(event, TurnStarted) else job or opener.lane)
        end = events[-1] if events else self._last
        worker, about = worker_of(event.route.queue) or "unknown", attributes.of_lane(lane, event)
        return self._span(lane, parent, worker, about, opener, end, notes=events)

    def _attempts(self, lane: str, request: Request) -> Iterator[Span]:
        events = self._lanes[lane]
        for index, start in enumerate(events):
            if isinstance(claim := start.data, Claim) and not isinstance(claim, CodingAdopted):
                end = _first_of(events[index:], AttemptFailed | Outcome) or self._last
                about = attributes.of_attempt(request, claim, end.data)
                worker = start.source.removeprefix("shunter/")
                span = self._span(f"{lane}/{index}", lane, worker, about, start, end)
                yield replace(span, replica=claim.worker, calls_out=isinstance(claim, LlmStarted))

    def _approvals(self) -> Iterator[Span]:
        events = self._lanes[APPROVALS.lane]
        answers = {e.data.id: e for e in events if isinstance(e.data, ApprovalDecided)}
        for start in events:
            if isinstance(request := start.data, ApprovalRequested):
                end = answers.get(request.id, self._last)
                parent = self._parent(request.proposed.reply_to.lane)
                about = attributes.of_approval(request, end.data)
                yield self._span(
                    f"{APPROVALS.lane}/{request.id}", parent, "approval", about, start, end
                )

    def _parent(self, lane: str) -> str | None:
        if lane in self._openers:
            return lane
        return PLAN.lane if isinstance(self._first.data, TaskSubmitted) else None

    def _span(
        self,
        name: str,
        parent: str | None,
        worker: str,
        about: Description,
        start: Envelope,
        end: Envelope,
        notes: Sequence[Envelope] = (),
    ) -> Span:
        client, scope = start.client, start.subject
        failure: Failure | None = getattr(end.data, "failure", None)
        whose = {"shunter.client": client, "shunter.task": scope}
        whose["shunter.lane"] = name.partition("/")[0]
        content = about.content() if self._with_content else {}
        return Span(
            key=f"{client}/{scope}/{name}",
            parent=parent and f"{client}/{scope}/{parent}",
            name=about.name,
            worker=worker,
            start=start.time,
            end=end.time,
            attributes=about.facts | content | whose | {"error.type": failure and failure.kind},
            error=self._cause(failure) if failure else None,
            notes=[_note(envelope) for envelope in notes[:_MOST_NOTES]],
        )

    def _cause(self, failure: Failure) -> str:
        """A failure's message may quote a prompt, a reply or a file."""
        return attributes.cut(failure.message) if self._with_content else failure.kind


def _first_of(events: Sequence[Envelope], kind: type | UnionType) -> Envelope | None:
    return next((envelope for envelope in events if isinstance(envelope.data, kind)), None)


def _note(envelope: Envelope) -> Note:
    event = envelope.data
    why = {"shunter.wait": event.cause} if isinstance(event, LlmQueued) else {}
    return Note(envelope.type, envelope.time, why)
