"""A GPU's scheduler: a pure function of its state and the time.

It goes through the lines of waiting calls in their order. Each takes a slot, or makes room for its
model, as far as the lines before it have left any.
"""

import math
from dataclasses import dataclass, field

from shunter_schemas import WaitCause

from .eviction import cheapest_room, cost_of_losing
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
    is_paced: bool = False
    """Whether a slot is free, but another line of a batch is still being read."""


@dataclass
class Plan:
    actions: list[Action] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    again_at: float = math.inf
    """The time at which to schedule again if nothing happens."""


def schedule(gpu: Gpu, now: float) -> Plan:
    round = _Round(gpu, now)
    for line in lines(gpu, now):
        round.serve(line)
    round.unload_idle()
    round.preload()
    if round.draining != {resident for resident in gpu.residents if resident.draining}:
        round.plan.actions.append(Drain(frozenset(round.draining)))
    ends = (
        end
        for hold in gpu.holds
        for end in (hold.until, hold.slot_until, hold.began + SLOT_HOLD_SECONDS)
    )
    if gpu.waiting:
        round.look_again_at(min([now + TICK, *(end for end in ends if end > now)]))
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
        self._passed_over: ResidentModel | None = None
        """The first model that has found no room, but will once others have finished."""

    def serve(self, line: Line) -> None:
        resident = line.resident
        if resident in self.draining or resident.phase == "unloading":
            self._block(line, "swap", (self._next,) if self._next else ())
        elif resident.phase == "unloaded":
            self._make_room(line)
        elif resident.phase == "loading":
            self._wanted.add(resident)
            self._block(line, "loading")
        elif resident.is_presumed and self._gpu.used >= self._gpu.capacity:
            self._free_first(line)
        elif resident.lender and not line.lender:
            self._block(line, "memory", (resident.lender,))
        elif resident.paused:
            self._wanted.add(resident)
            self._block(line, "swap", self._moving)
        else:
            self._wanted.add(resident)
            self._take_slots(line)

    def look_again_at(self, time: float) -> None:
        self.plan.again_at = min(self.plan.again_at, time)

    def unload_idle(self) -> None:
        """Free a model whose `keep_alive` is over, or that has borrowed a program's memory."""
        gpu = self._gpu
        if self._moving or self._next:
            return
        for resident in gpu.present:
            if resident in self._wanted or gpu.runs_on(resident) or resident.orphaned:
                continue
            ends = resident.kept_until
            if ends <= self._now:
                self._moving = (resident,)
                self.plan.actions.append(Unload(resident, resident))
                return
            self.look_again_at(ends)

    def preload(self) -> None:
        """Load a model that is to be kept ready, if the card is idle and it evicts nothing."""
        gpu = self._gpu
        if self._moving or gpu.waiting or any(not call.resident.lease for call in gpu.running):
            return
        for resident in gpu.residents:
            if not resident.preload or resident.phase != "unloaded":
                continue
            if gpu.excluded_by(resident, self._now) or cheapest_room(gpu, resident, {}, ()) is None:
                continue
            begins = max(gpu.idle_since + gpu.tuning.preload_idle, resident.no_preload_until)
            if begins <= self._now:
                self.plan.actions.append(Load(resident, None, is_preload=True))
                return
            self.look_again_at(begins)

    def _free_first(self, line: Line) -> None:
        """Once it is known to hold nothing, room is made for it as for any other."""
        if not (self._moving or self._next):
            self._moving = (line.resident,)
            self.plan.actions.append(Unload(line.resident, line.resident))
        self._block(line, "loading")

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
        starting = self._paced(calls[:count])
        rest, is_paced = calls[len(starting) :], len(starting) < len(calls[:count])
        self.plan.actions += (Start(call, line.urgent) for call in starting)
        self._free_slots[resident] -= len(starting)
        if rest:
            is_held = self._free_slots[resident] > 0 and not is_paced
            self.plan.blocked.append(
                Blocked(line, rest, "held" if is_held else "slot", (), is_paced)
            )
            if line.priority == "foreground":
                self._preempt(self._gpu.runs_on(resident), len(rest))

    def _paced(self, calls: list[Call]) -> list[Call]:
        """These calls of one model, up to the first line that must wait until another is read."""
        if not calls:
            return calls
        resident = calls[0].resident
        has_lines = any(call.in_batch for call in self._gpu.runs_on(resident))
        reading_until = resident.reading_until if has_lines else self._now
        for place, call in enumerate(calls):
            if call.in_batch and self._now < reading_until:
                self.look_again_at(reading_until)
                return calls[:place]
            reading_until = max(reading_until, self._now + resident.line_seconds(call))
        return calls

    def _make_room(self, line: Line) -> None:
        gpu, resident = self._gpu, line.resident
        if self._next:
            return self._block(line, "swap", (self._next,))
        victims, lender = self._victims(line), None
        if victims is None and line.lender:
            stalled = set(filter(None, map(gpu.lender_of, gpu.lenders)))
            victims, lender = self._victims(line, borrowed=tuple(stalled)), line.lender
        if victims is None:
            self._block_for_memory(line)
            # A lease may last for hours, so models that fit beside it go on swapping.
            staying = sum(t.size for t in gpu.present if self._stays_for_long(t, line))
            if resident.size <= gpu.capacity - staying:
                self._passed_over = self._passed_over or resident
            return None
        if at_work := tuple(t for t in victims if t.program and gpu.runs_on(t)):
            # It gets no more jobs. Those that it has may take long, so the others go on meanwhile.
            self.draining.update(at_work)
            self._passed_over = self._passed_over or resident
            return self._block(line, "memory", at_work)

        self._next = resident
        self.draining.update(victims)
        runs = {call: run for victim in victims for call, run in gpu.runs_on(victim).items()}
        if line.priority == "foreground":
            self._preempt(runs, len(runs))
        if runs:
            return self._block(line, "memory", tuple(t for t in victims if gpu.runs_on(t)))
        if self._moving:
            return self._block(line, "swap", self._moving)
        turn = line.priority if line.urgent or line.priority == "foreground" else None
        # Only the server knows whether other options need a new load, and can unload an orphan.
        ours = [each for each in victims if not (resident.replaces(each) or each.orphaned)]
        move = Unload(ours[0], resident) if ours else Load(resident, turn, victims, lender)
        self.plan.actions.append(move)
        return self._block(line, "loading", victims)

    def _victims(
        self, line: Line, borrowed: tuple[ResidentModel, ...] = ()
    ) -> tuple[ResidentModel, ...] | None:
        """The models that must go before the line's is loaded. None if some of them may not."""
        gpu = self._gpu
        # Past a line that found no room, a model is loaded only into memory that is free.
        willing = [] if self._passed_over else [t for t in gpu.present if self._yields(t, line)]
        return self._room(line, {t: cost_of_losing(gpu, t, self._now) for t in willing}, borrowed)

    def _room(
        self,
        line: Line,
        costs: dict[ResidentModel, float],
        borrowed: tuple[ResidentModel, ...] = (),
    ) -> tuple[ResidentModel, ...] | None:
        """The cheapest of these candidates to unload for the line, if they are enough."""
        gpu = self._gpu
        leaving = [other for other in self._moving if other.phase == "unloading"]
        excluded = [t for t in gpu.excluded_by(line.resident, self._now) if t not in leaving]
        if not set(excluded) <= set(costs):
            return None
        gone = (*leaving, *excluded, *borrowed)
        candidates = {other: cost for other, cost in costs.items() if other not in gone}
        others = cheapest_room(gpu, line.resident, candidates, gone)
        return None if others is None else (*excluded, *others)

    def _stays_for_long(self, resident: ResidentModel, line: Line) -> bool:
        is_leased = resident.lease and not self._yields(resident, line)
        return resident.fixed or is_leased or _is_pinned_against(resident, line)

    def _yields(self, resident: ResidentModel, line: Line) -> bool:
        """Whether the model may be unloaded for this line."""
        if resident.fixed or resident.phase != "loaded" or resident in self._wanted:
            return False
        waits_for_a_call = line.lender and resident in map(self._gpu.lender_of, self._gpu.lenders)
        if waits_for_a_call or _is_pinned_against(resident, line):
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
        """Blame the fewest that must leave, and rather those that will than those that may not."""
        gpu = self._gpu
        blame: dict[ResidentModel, float] = {}
        for other in gpu.present:
            if self._yields(other, line):
                blame[other] = 0
            elif not other.fixed:
                blame[other] = len(gpu.residents) if self._stays_for_long(other, line) else 1
        needed = self._room(line, blame)
        in_the_way = tuple(t for t in (blame if needed is None else needed) if blame[t])
        if self._passed_over and not in_the_way:
            return self._block(line, "swap", (self._passed_over,))
        is_held = (
            gpu.holds_on(t, self._now)
            and not (t in self._wanted or gpu.runs_on(t) or _is_pinned_against(t, line))
            for t in in_the_way
        )
        return self._block(line, "held" if in_the_way and all(is_held) else "memory", in_the_way)

    def _block(self, line: Line, cause: WaitCause, by: tuple[ResidentModel, ...] = ()) -> None:
        self.plan.blocked.append(Blocked(line, line.calls, cause, by))


def _is_pinned_against(resident: ResidentModel, line: Line) -> bool:
    """Another load of the same weights is no eviction."""
    is_background = line.priority == "background" and not line.lender
    return resident.pinned and is_background and not line.resident.replaces(resident)
