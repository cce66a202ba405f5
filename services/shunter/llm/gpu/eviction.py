"""Which models to unload, to make room for another."""

from collections.abc import Sequence
from itertools import combinations

from .state import Gpu, Tenant

_MOST_CANDIDATES = 10
_RECENT_SECONDS = 60


def cheapest_room(
    gpu: Gpu, candidates: Sequence[Tenant], needed: float, now: float
) -> tuple[Tenant, ...] | None:
    """The candidates that free `needed` bytes at the least cost; None if all of them wouldn't."""
    if sum(tenant.size for tenant in candidates) < needed:
        return None
    costs = {tenant: _cost(gpu, tenant, now) for tenant in candidates}
    few = sorted(candidates, key=lambda tenant: -tenant.size)[:_MOST_CANDIDATES]
    sets = (some for count in range(len(few) + 1) for some in combinations(few, count))
    return min(
        (some for some in sets if sum(tenant.size for tenant in some) >= needed),
        key=lambda some: sum(map(costs.__getitem__, some)),
        default=tuple(candidates),
    )


def _cost(gpu: Gpu, tenant: Tenant, now: float) -> float:
    """The seconds that unloading it is likely to lose."""
    if tenant.draining:
        return 0  # The choice must stand until the drain is over.
    wanted = gpu.holds_on(tenant, now) or any(call.tenant is tenant for call in gpu.waiting)
    in_use = tenant.foreign or wanted or gpu.runs_on(tenant)
    chance_of_return = 1 if in_use else 0.1 + 0.8 / (1 + (now - tenant.last_used) / _RECENT_SECONDS)
    drain = tenant.call_time.mean if gpu.runs_on(tenant) else 0
    return tenant.swap_seconds * chance_of_return + drain
