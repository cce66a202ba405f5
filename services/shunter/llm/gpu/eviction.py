"""Chooses the models to unload, to make room for another."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from .residents import ResidentModel
from .state import Gpu

_MOST_CANDIDATES = 10
_RECENT_SECONDS = 60


def cheapest_room(
    gpu: Gpu,
    resident: ResidentModel,
    costs: Mapping[ResidentModel, float],
    gone: Sequence[ResidentModel],
) -> tuple[ResidentModel, ...] | None:
    """The candidates to unload, besides those that are `gone`, so that the resident fits.

    `costs` has the candidates. The result is None if unloading all of them would not do.
    """
    on_its_card = _room_on_one_card(gpu, resident, costs, gone)
    if on_its_card is None:
        return None
    needed = gpu.used + resident.size - gpu.capacity
    needed -= sum(other.size for other in (*gone, *on_its_card))
    sizes = {other: other.size for other in costs if other not in on_its_card}
    more = _cheapest(sizes, costs, needed)
    return None if more is None else (*on_its_card, *more)


def _room_on_one_card(
    gpu: Gpu,
    resident: ResidentModel,
    costs: Mapping[ResidentModel, float],
    gone: Sequence[ResidentModel],
) -> tuple[ResidentModel, ...] | None:
    allowed = [card for card in gpu.cards if not resident.cards or card in resident.cards]
    large_enough = [card for card in allowed if resident.size <= gpu.cards[card]]
    if resident.placement != "one_card" or not large_enough:
        return ()
    options = []
    for card in large_enough:
        needed = resident.size - gpu.free_on(card) - sum(other.size_on(card) for other in gone)
        some = _cheapest({other: other.size_on(card) for other in costs}, costs, needed)
        if some is not None:
            options.append(some)
    return min(options, key=lambda some: (sum(costs[t] for t in some), len(some)), default=None)


def _cheapest(
    sizes: Mapping[ResidentModel, float], costs: Mapping[ResidentModel, float], needed: float
) -> tuple[ResidentModel, ...] | None:
    if sum(sizes.values()) < needed:
        return None
    few = sorted(sizes, key=lambda resident: -sizes[resident])[:_MOST_CANDIDATES]
    sets = (some for count in range(len(few) + 1) for some in combinations(few, count))
    return min(
        (some for some in sets if sum(sizes[resident] for resident in some) >= needed),
        key=lambda some: sum(costs[resident] for resident in some),
        default=tuple(sizes),
    )


def cost_of_losing(gpu: Gpu, resident: ResidentModel, now: float) -> float:
    """The seconds that unloading it is likely to lose."""
    if resident.draining:
        return 0  # The choice must stand until the drain is over.
    wanted = gpu.holds_on(resident, now) or any(call.resident is resident for call in gpu.waiting)
    in_use = resident.foreign or resident.pinned or wanted or gpu.runs_on(resident)
    chance_of_return = (
        1 if in_use else 0.1 + 0.8 / (1 + (now - resident.last_used) / _RECENT_SECONDS)
    )
    drain = resident.call_time.mean if gpu.runs_on(resident) else 0
    return resident.swap_seconds * chance_of_return + gpu.reread_seconds(resident, now) + drain
