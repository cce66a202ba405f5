"""The state of one GPU's queue, and its changes."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from shunter.config.tuning import Tuning
from shunter_schemas import Priority

from .residents import LEAST_TOKENS, NEVER, Call, ResidentModel, Thread, Typical

_HOUR = 3600
_PRELOAD_PAUSE = 60
"""A model that is preloaded, and then fails or is dropped unused, waits so long for the next."""
_MOST_THREADS = 64


@dataclass
class Run:
    started: float
    preemptible: bool
    stopping: bool = False
    rate: Typical | None = None
    """The rate that its prompt is a measure of. None if the prompt is cached."""
    new_tokens: int = 0
    """The tokens that follow a prompt which the model has seen. No cache can have them."""


@dataclass(frozen=True)
class Hold:
    """A model is kept for the caller of `call`, who may be back."""

    call: Call
    began: float
    until: float
    slot_until: float = NEVER
    """The time until which the caller's slot is kept too."""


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
    replaced: tuple[ResidentModel, ...] = ()
    """The models that the server unloads as a part of the load."""
    lender: ResidentModel | None = None
    """The program whose memory it borrows."""
    is_preload: bool = False


@dataclass(frozen=True)
class Unload:
    resident: ResidentModel
    for_model: ResidentModel


@dataclass(frozen=True)
class Drain:
    """Lets these models start no more calls, as they are about to be unloaded."""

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
    accounts_served: dict[tuple[str, str | None], float] = field(default_factory=dict)
    cards: dict[int, float] = field(default_factory=dict)
    """The bytes that the queue has on each card, if there are several and they can be read."""
    lenders: dict[Call, ResidentModel] = field(default_factory=dict)
    """The waiting calls that a program's job makes, and which that job therefore waits for."""
    idle_since: float = NEVER
    """The time at which the last call left."""
    tuning: Tuning = field(default_factory=Tuning)
    swaps: dict[float, float] = field(default_factory=dict)
    """The seconds of each recent swap, by the time of its end."""

    def swap_share(self, now: float) -> float:
        """The share of the last hour that went to swaps."""
        return sum(seconds for end, seconds in self.swaps.items() if end > now - _HOUR) / _HOUR

    @property
    def present(self) -> list[ResidentModel]:
        return [resident for resident in self.residents if resident.phase != "unloaded"]

    @property
    def used(self) -> int:
        return sum(resident.size for resident in self.present)

    def free_on(self, card: int) -> float:
        return self.cards[card] - sum(resident.size_on(card) for resident in self.present)

    def cards_for(self, resident: ResidentModel) -> tuple[int, ...]:
        """The fullest card on which it fits, or else as few cards as will hold it."""
        emptiest_first = sorted(self.cards, key=lambda card: -self.free_on(card))
        fitting = [card for card in emptiest_first if resident.size <= self.free_on(card)]
        if fitting:
            return (min(fitting, key=self.free_on),)
        chosen: list[int] = []
        for card in emptiest_first:
            if sum(map(self.free_on, chosen)) < resident.size:
                chosen.append(card)
        return tuple(sorted(chosen))

    def place(self, resident: ResidentModel, cards: tuple[int, ...]) -> None:
        free = {card: max(self.free_on(card), 1) for card in cards if card in self.cards}
        resident.cards = cards
        resident.shares = {card: size / sum(free.values()) for card, size in free.items()}

    def lender_of(self, call: Call) -> ResidentModel | None:
        """The program that waits for this call, while its job lasts."""
        lender = self.lenders.get(call)
        return lender if lender and self.runs_on(lender) else None

    def runs_on(self, resident: ResidentModel) -> dict[Call, Run]:
        return {call: run for call, run in self.running.items() if call.resident is resident}

    def holds_on(self, resident: ResidentModel, now: float) -> list[Hold]:
        return [hold for hold in self.holds if hold.call.resident is resident and hold.until > now]

    def excluded_by(self, resident: ResidentModel, now: float) -> list[ResidentModel]:
        """The models that its server would unload for it, however much room the queue sees."""
        present = set(self.present)
        victims = {e.victim for e in resident.evictions if now < e.until and e.loaded <= present}
        return [other for other in self.present if other in victims or resident.replaces(other)]

    def arrived(self, call: Call, now: float) -> list[Hold]:
        """Gives the holds that were kept for this call."""
        self.waiting[call] = None
        if (left_at := call.resident.left_at) is not None:
            call.resident.pauses.append(now - left_at)
            call.resident.left_at = None
        if call.priority == "foreground" and call.resident.foreground_left_at is not None:
            call.resident.foreground_pauses.append(now - call.resident.foreground_left_at)
            call.resident.foreground_left_at = None
        thread = call.resident.threads.get(call.thread or "")
        if thread and thread.left_at is not None:
            thread.pause, thread.left_at = max(thread.pause or 0, now - thread.left_at), None
        # Another load of the same weights is no swap that a hold could save.
        holds = (hold for hold in self.holds if not call.resident.replaces(hold.call.resident))
        self.holds = [hold for hold in holds if hold.until > now]
        own = [hold for hold in self.holds if hold.call.caller == call.caller]
        if call.caller is None:
            same = [hold for hold in own if call.thread and hold.call.thread == call.thread]
            # Other nameless callers can't be told apart: one of them is back.
            asked = call.resident, call.priority, call.client
            alike = (h for h in own if (h.call.resident, h.call.priority, h.call.client) == asked)
            own = same or [hold for hold in alike if hold.slot_until <= now][:1]
        self.holds = [hold for hold in self.holds if hold not in own]
        return own

    def reread_seconds(self, resident: ResidentModel, now: float) -> float:
        """What the callers who are at work on this model would lose by a swap."""
        held = (hold.call for hold in self.holds_on(resident, now))
        calls = {
            call.thread: call
            for call in (*held, *self.running, *self.waiting)
            if call.resident is resident
        }
        return sum(
            resident.reread_seconds(call) for call in calls.values() if resident.is_cached(call)
        )

    def left(self, call: Call, now: float) -> None:
        """The call is gone, wherever it stood. Its slot is free."""
        self.waiting.pop(call, None)
        self.lenders.pop(call, None)
        self.idle_since = now
        if self.running.pop(call, None):
            call.resident.last_used = now

    def finished(
        self, call: Call, now: float, *, back: bool | None, prompt_seconds: float | None = None
    ) -> None:
        """The call ran to its end. `back` is whether its caller will call again, if known."""
        resident, run = call.resident, self.running.pop(call)
        resident.call_time.recent.append(now - run.started)
        if call.priority == "foreground":
            resident.foreground_time.recent.append(now - run.started)
        tokens = call.tokens - run.new_tokens
        if run.rate and prompt_seconds is not None and tokens >= LEAST_TOKENS:
            seconds = prompt_seconds - run.new_tokens * resident.cold_rate.mean
            run.rate.recent.append(max(seconds, 0) / tokens)
        if thread := resident.threads.get(call.thread or ""):
            thread.left_at = now
        resident.last_used = self.idle_since = now
        for other in self.residents:
            # A call that only comes after this one has ended may have been waiting for it.
            if other.phase == "unloaded" and other.left_at is not None:
                other.pauses.append(math.inf)
                other.left_at = None
        if back is None:
            resident.left_at = now
        if back is not False:
            if call.priority == "foreground":
                resident.foreground_left_at = now
            slot = _slot_hold_seconds(call, certain=bool(back))
            if seconds := max(_hold_seconds(call, certain=bool(back)), slot):
                self.holds.append(Hold(call, now, now + seconds, now + slot))

    def note_reading(self, call: Call, new_tokens: int, seconds: float | None) -> None:
        """A line of a batch has ended. The tokens are those that its server had not cached."""
        resident = call.resident
        resident.line_readings.append(seconds if seconds and new_tokens >= LEAST_TOKENS else 0)
        if not resident.line_seconds(call):
            resident.reading_until = NEVER

    def apply(self, action: Action, now: float) -> None:
        match action:
            case Start(call, urgent):
                del self.waiting[call]
                self.lenders.pop(call, None)
                preemptible = call.preemptible and (call.resident.lease or not urgent)
                rate, new_tokens = _take_slot(call, now)
                self.running[call] = Run(now, preemptible, rate=rate, new_tokens=new_tokens)
                call.resident.last_served[call.priority] = self.clients_served[call.client] = now
                if call.in_batch:
                    call.resident.reading_until = now + call.resident.line_seconds(call)
                self.accounts_served[call.client, call.account] = now
                call.resident.no_preload_until, call.resident.is_presumed = NEVER, False
            case Preempt(call):
                self.running[call].stopping = True
            case Load(resident, turn, replaced, lender, is_preload):
                for other in replaced:
                    self.found(other, now, loaded=False)
                if self.cards and resident.placement != "by_server":
                    self.place(resident, resident.cards or self.cards_for(resident))
                if is_preload:
                    resident.no_preload_until = now + _PRELOAD_PAUSE
                resident.lender = lender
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
            self.swaps = {end: seconds for end, seconds in self.swaps.items() if end > now - _HOUR}
            self.swaps[now] = resident.swap_seconds
            resident.loaded_late = any(
                call.resident is resident and now > call.since + self.max_wait[call.priority]
                for call in self.waiting
            )
            resident.phase, resident.since, resident.loads = "loaded", now, resident.loads + 1
        else:
            resident.unload_time.recent.append(now - resident.since)
            self.found(resident, now, loaded=False)

    def found(self, resident: ResidentModel, now: float, *, loaded: bool) -> None:
        """The model turns out to be loaded or not, whatever was planned."""
        resident.phase = "loaded" if loaded else "unloaded"
        resident.since, resident.loaded_for, resident.is_presumed = now, None, False
        if not loaded:
            resident.lender = resident.keep_seconds = None
            if not resident.program:
                resident.cards = ()
            resident.in_slots.clear()
            self.holds = [hold for hold in self.holds if hold.call.resident is not resident]


def _take_slot(call: Call, now: float) -> tuple[Typical | None, int]:
    """Notes the call's thread. Gives the rate that its prompt measures, and its new tokens."""
    resident, warm = call.resident, call.resident.is_warm(call)
    since = resident.in_slots.pop(call.thread, now)
    resident.in_slots = dict([*resident.in_slots.items(), (call.thread, since)][-resident.slots :])
    if call.thread is None:
        return None, 0
    thread = resident.threads.pop(call.thread, None) or Thread(load=None)
    resident.threads[call.thread] = replace(thread, load=resident.loads, tokens=call.tokens)
    if len(resident.threads) > _MOST_THREADS:
        del resident.threads[next(iter(resident.threads))]
    if warm:
        return None, 0
    if thread.load == resident.loads:
        return resident.switch_rate, max(call.tokens - thread.tokens, 0)
    return resident.cold_rate, 0


def _slot_hold_seconds(call: Call, *, certain: bool) -> float:
    """Waiting pays for as long as reading the prompt again would take."""
    resident = call.resident
    bound, thread = resident.switch_seconds(call), resident.threads.get(call.thread or "")
    if certain or thread is None:
        return bound
    if thread.pause is not None:
        return _likely_pause([thread.pause], bound)
    # A new thread is expected to behave as the last ones did.
    pauses = [
        math.inf if other.pause is None else other.pause
        for other in resident.threads.values()
        if other is not thread and (other.pause, other.left_at) != (None, None)
    ]
    if not pauses:
        return min(bound, 1)
    # After prompts that had no sequel, a tenth is all that is risked.
    return _likely_pause(pauses[-4:], bound) or min(bound / 10, 1)


def _hold_seconds(call: Call, *, certain: bool) -> float:
    """Waiting pays for as long as a swap out and in, and reading the prompt again, would take."""
    resident = call.resident
    bound = 2 * resident.swap_seconds + resident.reread_seconds(call)
    if certain or not resident.pauses:
        return bound
    return _likely_pause(resident.pauses, bound)


def _likely_pause(pauses: Collection[float], bound: float) -> float:
    """A little more than these pauses lasted, or 0 if most were too long to wait for."""
    short = [pause for pause in pauses if pause <= bound]
    if len(short) * 2 < len(pauses):
        return 0
    return min(bound, 1.25 * max(short) + 0.1)
