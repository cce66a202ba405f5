"""The state of one GPU's queue, and its changes."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from shunter.config.tuning import Tuning
from shunter_schemas import Priority

NEVER = -math.inf


@dataclass
class Typical:
    """A running estimate of a duration. It starts as a guess."""

    guess: float
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=16))

    @property
    def mean(self) -> float:
        return sum(self.recent) / len(self.recent) if self.recent else self.guess

    @property
    def longest(self) -> float:
        return max(self.recent, default=self.guess)


@dataclass(eq=False)
class ResidentModel:
    """One set of weights at one context size: what takes room on a GPU."""

    name: str
    size: int
    """Bytes."""
    slots: int = 1
    fixed: bool = False
    """Its server never unloads it."""
    foreign: bool = False
    """Another program loaded it."""
    phase: Literal["unloaded", "loading", "loaded", "unloading"] = "unloaded"
    since: float = NEVER
    """When it entered this phase."""
    draining: bool = False
    loaded_for: Priority | None = None
    """The calls that are owed a turn in return for its load."""
    loads: int = 0
    last_used: float = NEVER
    last_served: dict[Priority, float] = field(default_factory=dict)
    load_time: Typical = field(default_factory=lambda: Typical(5))
    unload_time: Typical = field(default_factory=lambda: Typical(0))
    call_time: Typical = field(default_factory=lambda: Typical(5))
    left_at: float | None = None
    """When a caller left without saying whether it would be back."""
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=4))
    """How long it then took for the next call to come."""

    @property
    def swap_seconds(self) -> float:
        return self.load_time.mean + self.unload_time.mean


@dataclass(frozen=True, eq=False)
class Call:
    resident: ResidentModel
    priority: Priority
    client: str
    since: float
    """When it was asked for."""
    caller: str | None = None
    """The task that makes it. Calls from the model endpoints have none."""
    preemptible: bool = False


@dataclass
class Run:
    started: float
    preemptible: bool
    stopping: bool = False


@dataclass(frozen=True)
class Hold:
    """A model is kept for the caller of `call`, who may be back."""

    call: Call
    began: float
    until: float


@dataclass(frozen=True)
class Start:
    call: Call
    urgent: bool = False


@dataclass(frozen=True)
class Preempt:
    call: Call


@dataclass(frozen=True)
class Load:
    resident: ResidentModel
    turn: Priority | None


@dataclass(frozen=True)
class Unload:
    resident: ResidentModel
    for_tenant: ResidentModel


@dataclass(frozen=True)
class Drain:
    """These models start no more calls, as they are about to be unloaded."""

    residents: frozenset[ResidentModel]


Action: TypeAlias = Start | Preempt | Load | Unload | Drain


@dataclass
class Gpu:
    capacity: float
    """Bytes."""
    max_wait: Mapping[Priority, float]
    residents: list[ResidentModel] = field(default_factory=list)
    waiting: dict[Call, None] = field(default_factory=dict)
    running: dict[Call, Run] = field(default_factory=dict)
    holds: list[Hold] = field(default_factory=list)
    clients_served: dict[str, float] = field(default_factory=dict)
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def present(self) -> list[ResidentModel]:
        return [resident for resident in self.residents if resident.phase != "unloaded"]

    @property
    def used(self) -> int:
        return sum(resident.size for resident in self.present)

    def runs_on(self, resident: ResidentModel) -> dict[Call, Run]:
        return {call: run for call, run in self.running.items() if call.resident is resident}

    def holds_on(self, resident: ResidentModel, now: float) -> list[Hold]:
        return [hold for hold in self.holds if hold.call.resident is resident and hold.until > now]

    def arrived(self, call: Call, now: float) -> None:
        self.waiting[call] = None
        if (left_at := call.resident.left_at) is not None:
            call.resident.pauses.append(now - left_at)
            call.resident.left_at = None
        self.holds = [hold for hold in self.holds if hold.until > now]
        own = [hold for hold in self.holds if hold.call.caller == call.caller]
        if call.caller is None:  # Nameless callers can't be told apart: one of them is back.
            asked = call.resident, call.priority, call.client
            own = [h for h in own if (h.call.resident, h.call.priority, h.call.client) == asked][:1]
        self.holds = [hold for hold in self.holds if hold not in own]

    def left(self, call: Call) -> None:
        """The call is gone, wherever it stood. Its slot is free."""
        self.waiting.pop(call, None)
        self.running.pop(call, None)

    def finished(self, call: Call, now: float, *, back: bool | None) -> None:
        """The call ran to its end. `back` is whether its caller will call again, if known."""
        resident = call.resident
        resident.call_time.recent.append(now - self.running.pop(call).started)
        resident.last_used = now
        for other in self.residents:
            # A call that only comes after this one has ended may have been waiting for it.
            if other.phase == "unloaded" and other.left_at is not None:
                other.pauses.append(math.inf)
                other.left_at = None
        if back is None:
            resident.left_at = now
        if back is not False and (seconds := _hold_seconds(resident, certain=bool(back))):
            self.holds.append(Hold(call, now, now + seconds))

    def apply(self, action: Action, now: float) -> None:
        match action:
            case Start(call, urgent):
                del self.waiting[call]
                self.running[call] = Run(now, call.preemptible and not urgent)
                call.resident.last_served[call.priority] = self.clients_served[call.client] = now
            case Preempt(call):
                self.running[call].stopping = True
            case Load(resident, turn):
                resident.phase, resident.since, resident.loaded_for = "loading", now, turn
            case Unload(resident):
                resident.phase, resident.since = "unloading", now
            case Drain(residents):
                for resident in self.residents:
                    resident.draining = resident in residents

    def moved(self, resident: ResidentModel, now: float) -> None:
        """The server has confirmed the load or the unload."""
        if resident.phase == "loading":
            resident.load_time.recent.append(now - resident.since)
            resident.phase, resident.since, resident.loads = "loaded", now, resident.loads + 1
        else:
            resident.unload_time.recent.append(now - resident.since)
            self.found(resident, now, loaded=False)

    def found(self, resident: ResidentModel, now: float, *, loaded: bool) -> None:
        """The model turns out to be loaded or not, whatever was planned."""
        resident.phase = "loaded" if loaded else "unloaded"
        resident.since, resident.loaded_for = now, None
        if not loaded:
            self.holds = [hold for hold in self.holds if hold.call.resident is not resident]


def _hold_seconds(resident: ResidentModel, *, certain: bool) -> float:
    """Waiting pays for as long as swapping the model out and in again would take."""
    bound = 2 * resident.swap_seconds
    if certain or not resident.pauses:
        return bound
    short = [pause for pause in resident.pauses if pause <= bound]
    if len(short) * 2 < len(resident.pauses):
        return 0
    return min(bound, 1.25 * max(short) + 0.1)
