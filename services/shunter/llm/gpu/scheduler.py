"""A GPU's scheduler: a pure function of its state and the time.

It goes through the lines of waiting calls in their order. Each takes a slot, or makes room for its
model, as far as the lines before it have left any.
"""

from dataclasses import dataclass, field

from shunter_schemas import WaitCause

from .eviction import cheapest_room
from .order import TICK, Line, lines, slot_holds, slot_turn_ends
from .residents import Call, ResidentModel
from .state import Action, Drain, Gpu, Load, Preempt, Run, Start, Unload

SLOT_HOLD_SECONDS = 1
"""A background call doesn't take the slot that a foreground caller has only just left."""


@dataclass(frozen=True)
class Blocked:
    """The calls of a line that can't start, and the reason."""

    line: Line
    calls: list[Call]
    cause: WaitCause
    by: tuple[ResidentModel, ...] = ()


@dataclass
class Plan:
    actions: list[Action] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    again_at: float = 0
    """The time at which to schedule again if nothing happens."""


def schedule(gpu: Gpu, now: float) -> Plan:
    round = _Round(gpu, now)
    for line in lines(gpu, now):
        round.serve(line)
    round.unload_idle()
    if round.draining != {resident for resident in gpu.residents if resident.draining}:
        round.plan.actions.append(Drain(frozenset(round.draining)))
    ends = (
        end
        for hold in gpu.holds
        for end in (hold.until, hold.slot_until, hold.began + SLOT_HOLD_SECONDS)
    )
    round.plan.again_at = min([now + TICK, *(end for end in ends if end > now)])
    return round.plan


class _Round:
    def __init__(self, gpu: Gpu, now: float) -> None:
        self.plan = Plan()
        self.draining: set[ResidentModel] = set()
        self._gpu = gpu
        self._now = now
        self._free_slots = {t: t.slots - len(gpu.runs_on(t)) for t in gpu.residents}
        self._wanted: set[ResidentModel] = set()
        """Models that an earlier line uses, and a later one must leave alone."""
        self._moving = tuple(t for t in gpu.residents if t.phase in ("loading", "unloading"))
        """One load or unload at a time, each confirmed before the next."""
        self._next: ResidentModel | None = None
        """The model for which room is being made."""
        self._passed_over = False

    def serve(self, line: Line) -> None:
        resident = line.resident
        if resident in self.draining or resident.phase == "unloading":
            self._block(line, "swap", (self._next,) if self._next else ())
        elif resident.phase == "unloaded":
            self._make_room(line)
        elif resident.phase == "loading":
            self._wanted.add(resident)
            self._block(line, "loading")
        elif resident.paused:
            self._wanted.add(resident)
            self._block(line, "swap", self._moving)
        else:
            self._wanted.add(resident)
            self._take_slots(line)

    def unload_idle(self) -> None:
        """Free a model whose caller has asked for that, once no call is left for it."""
        gpu = self._gpu
        if self._moving or self._next:
            return
        for resident in gpu.present:
            in_use = resident in self._wanted or gpu.runs_on(resident)
            if resident.unload_when_idle and not (in_use or resident.orphaned):
                self.plan.actions.append(Unload(resident, resident))
                return

    def _take_slots(self, line: Line) -> None:
        resident, free = line.resident, self._free_slots[line.resident]
        if line.priority == "background" and not line.urgent:
            just_left = sum(
                hold.call.priority == "foreground" and self._now < hold.began + SLOT_HOLD_SECONDS
                for hold in self._gpu.holds_on(resident, self._now)
            )
            free -= max(just_left, resident.would_be_cut_off(line.calls[0], self._now))
        calls, kept = line.calls, 0
        if self._now < slot_turn_ends(self._gpu, line, self._now):
            calls = sorted(calls, key=lambda call: not resident.is_warm(call))
            kept = len(slot_holds(self._gpu, line, self._now))
        count = max(free - kept, min(free, sum(map(resident.is_warm, calls))) if kept else 0, 0)
        starting, rest = calls[:count], calls[count:]
        self.plan.actions += (Start(call, line.urgent) for call in starting)
        self._free_slots[resident] -= len(starting)
        if rest:
            self.plan.blocked.append(Blocked(line, rest, "held" if count < free else "slot"))
            if line.priority == "foreground":
                self._preempt(self._gpu.runs_on(resident), len(rest))

    def _make_room(self, line: Line) -> None:
        gpu, resident = self._gpu, line.resident
        if self._next:
            return self._block(line, "swap", (self._next,))
        victims = self._victims(line)
        if victims is None:
            # A lease may last for hours, so models that fit beside it go on swapping.
            staying = (t for t in gpu.present if t.fixed or (t.lease and not self._yields(t, line)))
            self._passed_over |= resident.size <= gpu.capacity - sum(t.size for t in staying)
            return self._block_for_memory(line)

        self._next = resident
        self.draining.update(victims)
        runs = {call: run for victim in victims for call, run in gpu.runs_on(victim).items()}
        if line.priority == "foreground":
            self._preempt(runs, len(runs))
        if runs or self._moving:
            return self._block(line, "memory", victims or self._moving)
        turn = line.priority if line.urgent or line.priority == "foreground" else None
        # Only the server knows whether other options need a new load, and can unload an orphan.
        ours = [each for each in victims if not (resident.replaces(each) or each.orphaned)]
        move = Unload(ours[0], resident) if ours else Load(resident, turn, victims)
        self.plan.actions.append(move)
        return self._block(line, "loading", victims)

    def _victims(self, line: Line) -> tuple[ResidentModel, ...] | None:
        """The models that must go before the line's is loaded. None if some of them may not."""
        gpu = self._gpu
        # Past a line that found no room, a model is loaded only into memory that is free.
        willing = [] if self._passed_over else [t for t in gpu.present if self._yields(t, line)]
        leaving = [other for other in self._moving if other.phase == "unloading"]
        excluded = [t for t in gpu.excluded_by(line.resident, self._now) if t not in leaving]
        if not set(excluded) <= set(willing):
            return None
        needed = gpu.used + line.resident.size - gpu.capacity
        needed -= sum(other.size for other in (*leaving, *excluded))
        others = cheapest_room(gpu, [t for t in willing if t not in excluded], needed, self._now)
        return None if others is None else (*excluded, *others)

    def _yields(self, resident: ResidentModel, line: Line) -> bool:
        """Whether the model may be unloaded for this line."""
        if resident.fixed or resident.phase != "loaded" or resident in self._wanted:
            return False
        if resident.orphaned and resident.server != line.resident.server:
            return False
        if resident.lease and (runs := self._gpu.runs_on(resident)):
            return line.priority == "foreground" and all(run.preemptible for run in runs.values())
        if line.urgent:
            return True
        holders = (hold.call for hold in self._gpu.holds_on(resident, self._now))
        return all(
            (line.priority, user.priority) == ("foreground", "background")
            for user in (*self._gpu.runs_on(resident), *holders)
        )

    def _preempt(self, runs: dict[Call, Run], count: int) -> None:
        """Have `count` of these runs stop, if so many may: those that lose the least work."""
        count -= sum(run.stopping for run in runs.values())
        able = [call for call, run in runs.items() if run.preemptible and not run.stopping]

        def lost(call: Call) -> float:
            cached = 0 if runs[call].rate else call.resident.switch_seconds(call)
            return self._now - runs[call].started + cached

        able.sort(key=lost)
        self.plan.actions += map(Preempt, able[: max(count, 0)])

    def _block_for_memory(self, line: Line) -> None:
        gpu = self._gpu
        staying = tuple(t for t in gpu.present if not (t.fixed or self._yields(t, line)))
        working = any(resident in self._wanted or gpu.runs_on(resident) for resident in staying)
        self._block(line, "held" if staying and not working else "memory", staying)

    def _block(self, line: Line, cause: WaitCause, by: tuple[ResidentModel, ...] = ()) -> None:
        self.plan.blocked.append(Blocked(line, line.calls, cause, by))
