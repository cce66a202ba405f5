"""The order in which waiting calls are owed the GPU."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum

from shunter_schemas import Priority

from .state import NEVER, Call, Gpu, Tenant

TURN_SHARE = 0.7
"""A model may work through the calls that it was loaded for, for this share of a longest wait."""
PATIENCE_IN_SWAPS = 10
"""Making a foreground call wait longer than this would save under a tenth of the GPU's time."""
LEAST_PATIENCE = 20
TICK = 1
"""The scheduler looks again at least this often, in seconds."""


class Rank(IntEnum):
    TURN = 0
    DUE = 1
    FOREGROUND_LOADED = 2
    FOREGROUND = 3
    BACKGROUND_LOADED = 4
    BACKGROUND = 5


@dataclass(frozen=True)
class Line:
    """The calls of one priority for one model, with clients taking turns."""

    tenant: Tenant
    priority: Priority
    calls: list[Call]
    due_at: float
    """From then on it outranks the models in use, so as to start within its longest wait."""
    rank: Rank

    @property
    def urgent(self) -> bool:
        return self.rank <= Rank.DUE


def lines(gpu: Gpu, now: float) -> list[Line]:
    grouped: dict[tuple[Tenant, Priority], list[Call]] = defaultdict(list)
    for call in sorted(gpu.waiting, key=lambda call: call.since):
        grouped[call.tenant, call.priority].append(call)

    def precedence(line: Line) -> tuple[Rank, float, float]:
        # Under overload every line is due. They then go round, so that none starves.
        served = line.tenant.last_served.get(line.priority, NEVER) if line.urgent else 0
        return line.rank, served, line.due_at

    busy = {tenant for tenant, _ in grouped} | {call.tenant for call in gpu.running}
    return sorted((_line(gpu, calls, busy, now) for calls in grouped.values()), key=precedence)


def _line(gpu: Gpu, calls: list[Call], busy: set[Tenant], now: float) -> Line:
    tenant, priority = calls[0].tenant, calls[0].priority
    here = tenant.phase in ("loading", "loaded")
    due_at = _due_at(gpu, calls, busy)
    if here and _has_its_turn(gpu, calls[0], now):
        rank = Rank.TURN
    elif now >= due_at:
        rank = Rank.DUE
    elif priority == "foreground":
        rank = Rank.FOREGROUND_LOADED if here else Rank.FOREGROUND
    else:
        rank = Rank.BACKGROUND_LOADED if here else Rank.BACKGROUND
    return Line(tenant, priority, _taking_turns(gpu, calls), due_at, rank)


def _has_its_turn(gpu: Gpu, oldest: Call, now: float) -> bool:
    """A load buys its model some time, or two lines that are both due would swap at every call."""
    tenant = oldest.tenant
    if tenant.loaded_for != oldest.priority or tenant.phase == "loading":
        return tenant.loaded_for == oldest.priority
    if oldest.priority == "background":
        return now < tenant.since + tenant.swap_seconds
    longest = min(_patience(tenant), gpu.max_wait["foreground"] * TURN_SHARE)
    return oldest.since <= tenant.since and now < tenant.since + longest


def _due_at(gpu: Gpu, calls: list[Call], busy: set[Tenant]) -> float:
    oldest = calls[0]
    tenant, bound = oldest.tenant, gpu.max_wait[oldest.priority]
    # Before it starts, a call may have to end on each busy model, and its own model to load:
    # also one that is loaded now, as a line that is due sooner can evict it.
    lead = TICK + sum(model.call_time.longest for model in busy) + tenant.swap_seconds
    # Each call must also let those before it run.
    each = tenant.call_time.longest / tenant.slots
    asked = min(call.since - before * each for before, call in enumerate(calls))
    if oldest.priority == "foreground":
        return min(asked + bound - lead, oldest.since + _patience(tenant))
    # A backlog is always overdue. It gets one turn in each longest wait, and hides nobody.
    return max(asked, tenant.last_served.get("background", NEVER)) + bound - lead


def _patience(tenant: Tenant) -> float:
    return max(PATIENCE_IN_SWAPS * tenant.swap_seconds, LEAST_PATIENCE)


def _taking_turns(gpu: Gpu, calls: list[Call]) -> list[Call]:
    rounds: Counter[str] = Counter()

    def turn(call: Call) -> tuple[int, float]:
        rounds[call.client] += 1
        return rounds[call.client], gpu.clients_served.get(call.client, NEVER)

    return sorted(calls, key=turn)
