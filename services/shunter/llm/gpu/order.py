"""The order in which waiting calls are owed the GPU."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from shunter_schemas import Priority

from .residents import NEVER, Call, ResidentModel
from .state import Gpu, Hold

Party = TypeVar("Party")

TURN_SHARE = 0.7
"""A model may work through the calls that it was loaded for, for this share of a longest wait."""
TICK = 1
"""The scheduler looks again at least this often, in seconds."""


class Rank(IntEnum):
    AWAITED_BY_A_JOB = -1
    TURN = 0
    DUE = 1
    FOREGROUND_LOADED = 2
    FOREGROUND = 3
    BACKGROUND_LOADED = 4
    BACKGROUND = 5


@dataclass(frozen=True)
class Line:
    """The calls of one priority for one model, with clients taking turns."""

    resident: ResidentModel
    priority: Priority
    calls: list[Call]
    due_at: float
    """The time from which the line outranks the models in use, to start within its longest wait."""
    rank: Rank
    lender: ResidentModel | None = None
    """The program that holds memory while it waits for these calls."""

    @property
    def urgent(self) -> bool:
        return self.rank <= Rank.DUE


def lines(gpu: Gpu, now: float) -> list[Line]:
    grouped: dict[tuple[ResidentModel, Priority, object], list[Call]] = defaultdict(list)
    for call in sorted(gpu.waiting, key=lambda call: call.since):
        grouped[call.resident, call.priority, gpu.lender_of(call)].append(call)

    def precedence(line: Line) -> tuple[Rank, float, float]:
        # Under overload every line is due. They then go round, so that none starves.
        served = line.resident.last_served.get(line.priority, NEVER) if line.urgent else 0
        return line.rank, served, line.due_at

    busy = {resident for resident, *_ in grouped} | {call.resident for call in gpu.running}
    return sorted((_line(gpu, calls, busy, now) for calls in grouped.values()), key=precedence)


def _line(gpu: Gpu, calls: list[Call], busy: set[ResidentModel], now: float) -> Line:
    resident, priority = calls[0].resident, calls[0].priority
    here = resident.phase in ("loading", "loaded")
    due_at = _due_at(gpu, calls, busy, now)
    lender = gpu.lender_of(calls[0])
    if lender:
        rank = Rank.AWAITED_BY_A_JOB
    elif here and _has_its_turn(gpu, calls[0], now):
        rank = Rank.TURN
    elif now >= due_at:
        rank = Rank.DUE
    elif priority == "foreground":
        rank = Rank.FOREGROUND_LOADED if here else Rank.FOREGROUND
    else:
        rank = Rank.BACKGROUND_LOADED if here else Rank.BACKGROUND
    return Line(resident, priority, _taking_turns(gpu, calls), due_at, rank, lender)


def _has_its_turn(gpu: Gpu, oldest: Call, now: float) -> bool:
    """A load buys its model some time, or two lines that are both due would swap at every call."""
    resident = oldest.resident
    if resident.loaded_for != oldest.priority or resident.phase == "loading":
        return resident.loaded_for == oldest.priority
    if oldest.priority == "background":
        return now < resident.since + resident.swap_seconds
    if resident.loaded_late:
        # The bound can't be kept. Shorter turns would go to swaps and to reading prompts again.
        worth = gpu.tuning.swap_wait_factor * gpu.reread_seconds(resident, now)
        return now < resident.since + max(gpu.max_wait["foreground"], worth)
    longest = min(
        _longest_swap_wait(gpu, resident.swap_seconds), gpu.max_wait["foreground"] * TURN_SHARE
    )
    return oldest.since <= resident.since and now < resident.since + longest


def _due_at(gpu: Gpu, calls: list[Call], busy: set[ResidentModel], now: float) -> float:
    oldest = calls[0]
    resident, bound = oldest.resident, gpu.max_wait[oldest.priority]
    # Before it starts, a call may have to end on each busy model, and its own model to load:
    # also one that is loaded now, as a line that is due sooner can evict it.
    lead = TICK + sum(model.call_time.longest for model in busy) + resident.swap_seconds
    # Each call must also let those before it run.
    each = resident.call_time.longest / resident.slots
    asked = min(call.since - before * each for before, call in enumerate(calls))
    if oldest.priority == "foreground":
        return min(asked + bound - lead, oldest.since + _patience(gpu, oldest, now))
    # A backlog is always overdue. It gets one turn in each longest wait, and hides nobody.
    return max(asked, resident.last_served.get("background", NEVER)) + bound - lead


def _patience(gpu: Gpu, call: Call, now: float) -> float:
    """How long a foreground call lets the models in use go on, to put a swap off."""
    resident = call.resident
    others = [model for model in gpu.present if model is not resident]
    # Someone who asks now and then costs one swap, which a card that seldom swaps can spare.
    seldom = gpu.swap_share(now) * gpu.tuning.swap_wait_factor < 1
    is_occasional = seldom and resident.is_occasional(call)
    is_new = seldom and call.caller is None and not resident.pauses
    if others and all(model.saves_prompts for model in others) and (is_occasional or is_new):
        return 0
    lost = sum(gpu.reread_seconds(model, now) for model in others)
    return _longest_swap_wait(gpu, lost if is_occasional else resident.swap_seconds + lost)


def _longest_swap_wait(gpu: Gpu, cost: float) -> float:
    return max(gpu.tuning.swap_wait_factor * cost, gpu.tuning.least_swap_wait)


def slot_turn_ends(gpu: Gpu, line: Line, now: float) -> float:
    """The time until which the threads in the model's slots keep them against the line's others."""
    resident = line.resident
    staying = [
        *(hold.call for hold in slot_holds(gpu, line, now)),
        *gpu.runs_on(resident),
        *line.calls,
    ]
    others = [call.since for call in line.calls if not resident.is_warm(call)]
    if not (others and (warm := [call for call in staying if resident.is_warm(call)])):
        return NEVER
    cost, began = max(map(resident.switch_seconds, warm)), min(resident.in_slots.values())
    fair = max(began, min(others)) + gpu.tuning.swap_wait_factor * cost
    # Under overload all are late, and a turn must still pay for its first call.
    late = max(min(others) + gpu.max_wait[line.priority] * TURN_SHARE, began + 2 * cost)
    return min(fair, late)


def slot_holds(gpu: Gpu, line: Line, now: float) -> list[Hold]:
    holds = (hold for hold in gpu.holds_on(line.resident, now) if now < hold.slot_until)
    return [h for h in holds if (line.priority, h.call.priority) != ("foreground", "background")]


def _taking_turns(gpu: Gpu, calls: list[Call]) -> list[Call]:
    """Clients take turns, and so do the keys and listeners of each client."""
    by_account = _round_robin(calls, lambda call: (call.client, call.account), gpu.accounts_served)
    return _round_robin(by_account, lambda call: call.client, gpu.clients_served)


def _round_robin(
    calls: list[Call], party_of: Callable[[Call], Party], served: Mapping[Party, float]
) -> list[Call]:
    rounds: Counter[Party] = Counter()

    def turn(call: Call) -> tuple[int, float]:
        party = party_of(call)
        rounds[party] += 1
        return rounds[party], served.get(party, NEVER)

    return sorted(calls, key=turn)
