"""Lays out the charts of GPUs and costs. All lengths are in percent."""

import calendar
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from decimal import Decimal
from typing import Generic, NamedTuple, TypeVar

from shunter_schemas import Costs, DaySpending, GpuReport, GpuSpan, GpuView

T = TypeVar("T")

_COLOURS, _MOST_COLUMNS = 6, 31
_WINDOWS = (30, 60, 120, 300, 600)


class Bar(NamedTuple, Generic[T]):
    of: T
    start: float
    length: float


class Timeline(NamedTuple):
    seconds: int
    lanes: dict[str, list[Bar[GpuSpan]]]


def colours(names: Iterable[str | None]) -> dict[str | None, str]:
    return {name: f"series-{n % _COLOURS}" for n, name in enumerate(dict.fromkeys(names))}


class Share(NamedTuple):
    name: str
    state: str
    """A model's; or `lease` or `other`."""


def memory(gpu: GpuView) -> list[Bar[Share]]:
    shares = [(Share(m.name, m.state), m.vram_gb) for m in gpu.models if m.state != "unloaded"]
    shares += [(Share("Leases", "lease"), gpu.leased_gb)]
    shares += [(Share("Other programs", "other"), gpu.other_gb or 0)]
    return list(_stacked(shares, max(gpu.vram_gb or 0, sum(size for _, size in shares))))


def timeline(gpu: GpuView) -> Timeline:
    """The GPU's recent work, in the shortest window that holds all of it."""
    oldest = max((span.age_seconds for span in gpu.recent), default=0)
    seconds = next((window for window in _WINDOWS if oldest <= window), _WINDOWS[-1])
    lanes: dict[str, list[Bar[GpuSpan]]] = {}
    for span in gpu.recent:
        begin, end = max(seconds - span.age_seconds, 0), seconds - span.age_seconds + span.seconds
        bar = Bar(
            span, round(100 * begin / seconds, 2), round(100 * max(end - begin, 0) / seconds, 2)
        )
        lanes.setdefault(span.model, []).append(bar)
    return Timeline(seconds, lanes)


def budget(costs: Costs) -> list[Bar[str]]:
    parts = [("spent", costs.spent_usd), ("reserved", costs.reserved_usd)]
    whole = max(costs.budget_usd, costs.spent_usd + costs.reserved_usd)
    return list(_stacked(((name, float(usd)) for name, usd in parts), float(whole)))


class Month(NamedTuple):
    highest_cost: Decimal
    """The day's sum that fills the picture's height."""
    days: dict[int, list[Bar[DaySpending]]]


def month(costs: Costs) -> Month:
    first = date.fromisoformat(f"{max(costs.month, '0001-01')}-01")
    numbers = range(1, calendar.monthrange(first.year, first.month)[1] + 1)
    days = {n: [each for each in costs.by_day if each.day == first.replace(day=n)] for n in numbers}
    highest_cost = max(sum((each.cost_usd for each in day), Decimal(0)) for day in days.values())
    return Month(
        highest_cost,
        {
            number: list(
                _stacked(((each, float(each.cost_usd)) for each in day), float(highest_cost))
            )
            for number, day in days.items()
        },
    )


class BusyDays(NamedTuple):
    step: int
    """The days that each column stands for."""
    most_seconds: float
    columns: dict[date, list[Bar[tuple[str, float]]]]


def busy_days(report: GpuReport) -> BusyDays:
    """The report must have a day. A long span begins at the first of them."""
    count = (report.last_day - report.first_day).days + 1
    first = report.first_day if count <= _MOST_COLUMNS else report.days[0].day
    last = report.last_day if count <= _MOST_COLUMNS else report.days[-1].day
    count = (last - first).days + 1
    step = math.ceil(count / _MOST_COLUMNS)
    sums = {first + timedelta(offset): Counter[str]() for offset in range(0, count, step)}
    for day in report.days:
        sums[first + timedelta((day.day - first).days // step * step)].update(day.busy_seconds)
    most = max(busy.total() for busy in sums.values())
    columns: dict[date, list[Bar[tuple[str, float]]]] = {
        day: list(_stacked(((each, each[1]) for each in sorted(busy.items())), most))
        for day, busy in sums.items()
    }
    return BusyDays(step, most, columns)


def _stacked(parts: Iterable[tuple[T, float]], whole: float) -> Iterator[Bar[T]]:
    start = 0.0
    for thing, size in parts:
        if size and whole:
            yield Bar(thing, round(start, 2), round(100 * size / whole, 2))
            start += 100 * size / whole
