"""What a GPU does next: a pure function of its state and the time.

It goes through the lines of waiting calls in their order. Each takes a slot, or makes room for its
model, as far as the lines before it have left any.
"""

from dataclasses import dataclass, field

from shunter_schemas import WaitCause

from .eviction import cheapest_room
from .order import TICK, Line, lines
from .state import Action, Call, Drain, Gpu, Load, Preempt, Run, Start, Tenant, Unload

SLOT_HOLD_SECONDS = 1
"""A background call doesn't take the slot that a foreground caller has only just left."""


@dataclass(frozen=True)
class Blocked:
    """What is left of a line, and what it waits for."""

    line: Line
    calls: list[Call]
    cause: WaitCause
    by: tuple[Tenant, ...] = ()


@dataclass
class Plan:
    actions: list[Action] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    again_at: float = 0
    """When to ask again if nothing happens."""


def schedule(gpu: Gpu, now: float) -> Plan:
    round = _Round(gpu, now)
    for line in lines(gpu, now):
        round.serve(line)
    if round.draining != {tenant for tenant in gpu.tenants if tenant.draining}:
        round.plan.actions.append(Drain(frozenset(round.draining)))
    ends = (end for hold in gpu.holds for end in (hold.until, hold.began + SLOT_HOLD_SECONDS))
    round.plan.again_at = min([now + TICK, *(end for end in ends if end > now)])
    return round.plan


class _Round:
    def __init__(self, gpu: Gpu, now: float) -> None:
        self.plan = Plan()
        self.draining: set[Tenant] = set()
        self._gpu = gpu
        self._now = now
        self._free_slots = {t: t.slots - len(gpu.runs_on(t)) for t in gpu.tenants}
        self._wanted: set[Tenant] = set()
        """Models that an earlier line uses, and a later one must leave alone."""
        self._moving = tuple(t for t in gpu.tenants if t.phase in ("loading", "unloading"))
        """One load or unload at a time, each confirmed before the next."""
        self._next: Tenant | None = None
        """The model for which room is being made."""
        self._passed_over = False

    def serve(self, line: Line) -> None:
        tenant = line.tenant
        if tenant in self.draining or tenant.phase == "unloading":
            self._block(line, "swap", (self._next,) if self._next else ())
        elif tenant.phase == "unloaded":
            self._make_room(line)
        elif tenant.phase == "loading":
            self._wanted.add(tenant)
            self._block(line, "loading")
        else:
            self._wanted.add(tenant)
            self._take_slots(line)

    def _take_slots(self, line: Line) -> None:
        tenant, free = line.tenant, self._free_slots[line.tenant]
        if line.priority == "background" and not line.urgent:
            free -= sum(
                hold.call.priority == "foreground" and self._now < hold.began + SLOT_HOLD_SECONDS
                for hold in self._gpu.holds_on(tenant, self._now)
            )
        starting, rest = line.calls[: max(free, 0)], line.calls[max(free, 0) :]
        self.plan.actions += (Start(call, line.urgent) for call in starting)
        self._free_slots[tenant] -= len(starting)
        if rest:
            self.plan.blocked.append(Blocked(line, rest, "slot"))
            if line.priority == "foreground":
                self._preempt(self._gpu.runs_on(tenant), len(rest))

    def _make_room(self, line: Line) -> None:
        gpu, tenant = self._gpu, line.tenant
        if self._next:
            return self._block(line, "swap", (self._next,))
        needed = gpu.used + tenant.size - gpu.capacity
        needed -= sum(other.size for other in self._moving if other.phase == "unloading")
        # Past a line that found no room, a model is loaded only into memory that is free.
        willing = [] if self._passed_over else [t for t in gpu.present if self._yields(t, line)]
        victims = cheapest_room(gpu, willing, needed, self._now)
        if victims is None:
            self._passed_over = True
            return self._block_for_memory(line)

        self._next = tenant
        self.draining.update(victims)
        runs = {call: run for victim in victims for call, run in gpu.runs_on(victim).items()}
        if line.priority == "foreground":
            self._preempt(runs, len(runs))
        if runs or self._moving:
            return self._block(line, "memory", victims or self._moving)
        turn = line.priority if line.urgent or line.priority == "foreground" else None
        self.plan.actions.append(Unload(victims[0], tenant) if victims else Load(tenant, turn))
        return self._block(line, "loading", victims)

    def _yields(self, tenant: Tenant, line: Line) -> bool:
        """Whether the model may be unloaded for this line."""
        if tenant.fixed or tenant.phase != "loaded" or tenant in self._wanted:
            return False
        if line.urgent:
            return True
        holders = (hold.call for hold in self._gpu.holds_on(tenant, self._now))
        return all(
            (line.priority, user.priority) == ("foreground", "background")
            for user in (*self._gpu.runs_on(tenant), *holders)
        )

    def _preempt(self, runs: dict[Call, Run], count: int) -> None:
        """Have `count` of these runs stop, if so many may. The youngest lose the least work."""
        count -= sum(run.stopping for run in runs.values())
        able = [call for call, run in runs.items() if run.preemptible and not run.stopping]
        able.sort(key=lambda call: -runs[call].started)
        self.plan.actions += map(Preempt, able[: max(count, 0)])

    def _block_for_memory(self, line: Line) -> None:
        gpu = self._gpu
        staying = tuple(t for t in gpu.present if not (t.fixed or self._yields(t, line)))
        working = any(tenant in self._wanted or gpu.runs_on(tenant) for tenant in staying)
        self._block(line, "held" if staying and not working else "memory", staying)

    def _block(self, line: Line, cause: WaitCause, by: tuple[Tenant, ...] = ()) -> None:
        self.plan.blocked.append(Blocked(line, line.calls, cause, by))
