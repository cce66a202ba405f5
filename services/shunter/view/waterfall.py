"""Lays a task's work out along its time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from .tracker import TaskTracker
from .work import Activity, Part, Phase, Work

_ROOM_FOR_PEOPLE = 0.25
"""The most of the width that goes to time in which nothing happens until a person answers."""
_TICKS = (0, 25, 50, 75, 100)


class Bar(NamedTuple):
    activity: Activity | None
    """None for the whole extent of a goal or of the task."""
    left: float
    width: float
    """In percent."""
    seconds: float
    failed: bool


class Row(NamedTuple):
    part: Part
    depth: int
    bars: list[Bar]
    seconds: float | None


class Waterfall:
    def __init__(self, tracker: TaskTracker, now: datetime) -> None:
        assert tracker.whole.began
        self._start, self._now = tracker.whole.began, tracker.whole.ended or now
        phases = [phase for work in tracker.works.values() for phase in work.phases]
        stretches = list(self._stretches(phases))
        self._times = [0.0, *(end for _, end, _ in stretches)]
        self._places, self.squeezed = _places(stretches)

        self.rows = [self._row(depth, part) for depth, part in tracker.parts()]
        self.ticks = [(tick, _between(tick, self._places, self._times)) for tick in _TICKS]
        self.totals: dict[Activity, float] = {}
        """For how long at least one piece of work did each thing."""
        for begin, end, going_on in stretches:
            for activity in going_on:
                self.totals[activity] = self.totals.get(activity, 0) + end - begin

    def _row(self, depth: int, part: Part) -> Row:
        if part.began is None:
            return Row(part, depth, [], None)
        extent = self._bar(None, part.began, part.ended, failed=False)
        if not isinstance(part, Work):
            return Row(part, depth, [extent], extent.seconds)
        bars = [self._bar(p.activity, p.began, p.ended, failed=p.failed) for p in part.phases]
        return Row(part, depth, bars, extent.seconds)

    def _bar(
        self, activity: Activity | None, began: datetime, ended: datetime | None, *, failed: bool
    ) -> Bar:
        begin, end = self._seconds(began, ended)
        left, right = (_between(time, self._times, self._places) for time in (begin, end))
        return Bar(activity, round(left, 2), round(right - left, 2), end - begin, failed)

    def _seconds(self, began: datetime, ended: datetime | None) -> tuple[float, float]:
        """Workers' clocks may differ, but nothing begins before its task or ends too early."""
        begin = max((began - self._start).total_seconds(), 0)
        return begin, max(((ended or self._now) - self._start).total_seconds(), begin)

    def _stretches(self, phases: Iterable[Phase]) -> Iterable["_Stretch"]:
        """The task's time, cut wherever something begins or ends."""
        edges: list[tuple[float, int, Activity | None]] = [(0, 0, None)]
        edges.append((self._seconds(self._start, None)[1], 0, None))
        for phase in phases:
            begin, end = self._seconds(phase.began, phase.ended)
            edges += [(begin, 1, phase.activity), (end, -1, phase.activity)]
        edges.sort(key=lambda edge: edge[0])
        going_on: Counter[Activity] = Counter()
        for (begin, change, activity), (end, _, _) in pairwise(edges):
            if activity:
                going_on[activity] += change
            if end > begin:
                yield _Stretch(begin, end, {each for each, count in going_on.items() if count})


class _Stretch(NamedTuple):
    begin: float
    end: float
    going_on: set[Activity]


def _places(stretches: Sequence[_Stretch]) -> tuple[list[float], bool]:
    """Where each stretch ends, in percent, and whether waits for people are drawn shorter."""
    idle = sum(end - begin for begin, end, going_on in stretches if going_on == {"person"})
    busy = stretches[-1].end - idle if stretches else 0
    drawn = min(idle, busy * _ROOM_FOR_PEOPLE / (1 - _ROOM_FOR_PEOPLE)) if busy > 0 else idle
    places = [0.0]
    for begin, end, going_on in stretches:
        shrink = drawn / idle if going_on == {"person"} else 1
        places.append(places[-1] + (end - begin) * shrink * 100 / (busy + drawn))
    return places, drawn < idle


def _between(value: float, points: Sequence[float], images: Sequence[float]) -> float:
    """Where `value` falls among `images`, as it does among `points`."""
    after = bisect_right(points, value)
    if after == len(points):
        return images[-1]
    share = (value - points[after - 1]) / (points[after] - points[after - 1])
    return images[after - 1] + share * (images[after] - images[after - 1])
