"""Chooses the models to unload, to make room for another."""

from collections.abc import Sequence
from itertools import combinations

from .residents import ResidentModel
from .state import Gpu

_MOST_CANDIDATES = 10
_RECENT_SECONDS = 60


def cheapest_room(
    gpu: Gpu, candidates: Sequence[ResidentModel], needed: float, now: float
) -> tuple[ResidentModel, ...] | None:
    """The candidates that free `needed` bytes at the least cost; None if all of them wouldn't."""
    if sum(resident.size for resident in candidates) < needed:
        return None
    costs = {resident: _cost(gpu, resident, now) for resident in candidates}
    few = sorted(candidates, key=lambda resident: -resident.size)[:_MOST_CANDIDATES]
    sets = (some for count in range(len(few) + 1) for some in combinations(few, count))
    return min(
        (some for some in sets if sum(resident.size for resident in some) >= needed),
        key=lambda some: sum(map(costs.__getitem__, some)),
        default=tuple(candidates),
    )


def _cost(gpu: Gpu, resident: ResidentModel, now: float) -> float:
    """The seconds that unloading it is likely to lose."""
    if resident.draining:
        return 0  # The choice must stand until the drain is over.
    wanted = gpu.holds_on(resident, now) or any(call.resident is resident for call in gpu.waiting)
    in_use = resident.foreign or wanted or gpu.runs_on(resident)
    chance_of_return = (
        1 if in_use else 0.1 + 0.8 / (1 + (now - resident.last_used) / _RECENT_SECONDS)
    )
    drain = resident.call_time.mean if gpu.runs_on(resident) else 0
    return resident.swap_seconds * chance_of_return + gpu.reread_seconds(resident, now) + drain
