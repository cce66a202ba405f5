"""A GPU's recent loads and calls. They are in the leader's memory, so a new one starts anew."""

from collections import deque
from dataclasses import dataclass

from shunter.bus.subjects import LaneId
from shunter_schemas import Attribution, GpuActivity, GpuSpan, Priority

SECONDS = 600
_MOST = 1000


@dataclass(eq=False)
class Span:
    activity: GpuActivity
    model: str
    began: float
    lane: LaneId | None = None
    priority: Priority | None = None
    booked_to: Attribution | None = None
    ended: float | None = None


class History:
    def __init__(self) -> None:
        self._open: list[Span] = []
        self._ended: deque[Span] = deque(maxlen=_MOST)

    def begin(self, span: Span) -> Span:
        self._open.append(span)
        return span

    def end(self, span: Span, now: float) -> None:
        if span.ended is None:
            span.ended = now
            self._open.remove(span)
            self._ended.append(span)

    def recent(self, now: float) -> tuple[GpuSpan, ...]:
        spans = (s for s in (*self._ended, *self._open) if now - (s.ended or now) < SECONDS)
        return tuple(_view(span, now) for span in sorted(spans, key=lambda span: span.began))


def _view(span: Span, now: float) -> GpuSpan:
    return GpuSpan(
        **dict(span.booked_to or {}),
        activity=span.activity,
        model=span.model,
        age_seconds=round(now - span.began, 3),
        seconds=round((span.ended or now) - span.began, 3),
        priority=span.priority,
        client=span.lane.client if span.lane else None,
        task=span.lane.scope if span.lane else None,
    )
