"""What takes room on a GPU, the calls for it, and what the queue has learnt about both."""

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from shunter_schemas import Priority

NEVER = -math.inf
LEAST_TOKENS = 200  # A shorter prompt's time is mostly the request's own.
_GUESSED_TOKEN_SECONDS = 0.005
_GUESSED_DISK_SECONDS = 0.00005
_TYPING_PAUSE, _NOTICEABLE_WAIT, _LONGEST_TYPING = 5, 0.25, 60
"""Seconds: between a typist's calls, that one would notice, and that background work gives way."""
_NOTICEABLE_LOSS = 0.25
"""A server keeps prompts outside its slots if a switch costs less than this share of reading."""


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


@dataclass
class Thread:
    """Calls that begin with the same messages, so that a server can keep them in its cache."""

    load: int | None
    """The load of its model in which it last ran."""
    tokens: int = 0
    """The size of its last prompt."""
    left_at: float | None = None
    pause: float | None = None
    """The longest that it has stayed away. None until it has come back."""


@dataclass(frozen=True)
class Eviction:
    """A model that its server has unloaded, unasked, to load another."""

    victim: "ResidentModel"
    loaded: frozenset["ResidentModel"]
    """All that the server had then. With fewer, it may find room."""
    until: float


@dataclass(eq=False)
class ResidentModel:
    """One set of weights with one set of load options: what takes room on a GPU."""

    name: str
    size: int
    """Bytes."""
    slots: int = 1
    fixed: bool = False
    """Whether its server never unloads the model."""
    foreign: bool = False
    """Another program loaded it."""
    lease: bool = False
    """Whether this is no model, but memory that a program holds while its one call runs."""
    server: str | None = None
    weights: str | None = None
    """A server has one load at a time of the same weights."""
    orphaned: bool = False
    """No name leads to its weights any more, so only its server can unload it."""
    paused: bool = False
    """Whether no call may start, as its server may be about to evict the model."""
    program: bool = False
    """Whether this is no model, but a program with routes of its own, whose jobs may last long."""
    is_presumed: bool = False
    """Whether a program is only taken to be loaded, so that its memory may be another's."""
    usual_keep_seconds: float = math.inf
    """How long it stays loaded after its last call, by the config."""
    keep_seconds: float | None = None
    """The same, as a call of this load has asked."""
    preload: bool = False
    """Whether it is loaded, unasked, when the card is idle and has room for it."""
    no_preload_until: float = NEVER
    pinned: bool = False
    """Whether background work may not evict it."""
    lender: "ResidentModel | None" = None
    """The program in whose memory it was loaded, because that program's job calls it."""
    placement: Literal["by_server", "one_card", "any_cards"] = "by_server"
    """How its cards are chosen. With `one_card` it spans several only if none is large enough."""
    cards: tuple[int, ...] = ()
    """The cards that the queue has chosen for its process, which may outlast a load."""
    shares: dict[int, float] = field(default_factory=dict)
    """The share of its memory that is on each card."""
    evictions: list[Eviction] = field(default_factory=list)
    """The evictions that this model's loads have caused."""
    keeps_prompts: bool = False
    """Whether its server is expected to cache prompts outside its slots, until that is measured."""
    phase: Literal["unloaded", "loading", "loaded", "unloading"] = "unloaded"
    since: float = NEVER
    """The time at which the model entered this phase."""
    draining: bool = False
    loaded_for: Priority | None = None
    """The calls that are owed a turn in return for its load."""
    loaded_late: bool = False
    """Whether one of those calls had already waited past its bound."""
    loads: int = 0
    last_used: float = NEVER
    last_served: dict[Priority, float] = field(default_factory=dict)
    load_time: Typical = field(default_factory=lambda: Typical(5))
    unload_time: Typical = field(default_factory=lambda: Typical(0))
    call_time: Typical = field(default_factory=lambda: Typical(5))
    left_at: float | None = None
    """The time at which a caller left without saying whether it would be back."""
    pauses: deque[float] = field(default_factory=lambda: deque(maxlen=4))
    """How long it then took for the next call to come."""
    foreground_left_at: float | None = None
    foreground_pauses: deque[float] = field(default_factory=lambda: deque(maxlen=4))
    """The pauses between the model's foreground calls."""
    foreground_time: Typical = field(default_factory=lambda: Typical(math.inf))
    threads: dict[str, Thread] = field(default_factory=dict)
    in_slots: dict[str | None, float] = field(default_factory=dict)
    """The threads that its slots served last, and since when each has had its slot."""
    cold_rate: Typical = field(default_factory=lambda: Typical(0))
    """Seconds for each token of a prompt that it has not seen since it was loaded."""
    switch_rate: Typical = field(default_factory=lambda: Typical(0))
    """Seconds for each token of a prompt that it has seen, if others have had its slots since."""
    line_readings: deque[float] = field(default_factory=lambda: deque(maxlen=8))
    """The seconds that the prompts of a batch's latest lines took to read. A short one has 0."""
    reading_until: float = NEVER
    """The time until which it is expected to read the line that started last."""
    saves_prompts: bool = False
    """Whether its slots are saved to files, so that a swap loses only the time for that."""
    save_rate: Typical = field(default_factory=lambda: Typical(_GUESSED_DISK_SECONDS))
    restore_rate: Typical = field(default_factory=lambda: Typical(_GUESSED_DISK_SECONDS))
    """Seconds for each token of a slot that is saved, and of one that is restored."""

    @property
    def token_seconds(self) -> float:
        """The time to read one token of a prompt. It is a guess until that has been measured."""
        return self.cold_rate.mean or _GUESSED_TOKEN_SECONDS

    @property
    def kept_until(self) -> float:
        """The time at which it is unloaded, if no call comes."""
        seconds = self.usual_keep_seconds if self.keep_seconds is None else self.keep_seconds
        if self.lender:
            return NEVER
        return math.inf if math.isinf(seconds) else max(self.last_used, self.since) + seconds

    def size_on(self, card: int) -> float:
        return self.size * self.shares.get(card, 0)

    def line_seconds(self, call: "Call") -> float:
        """How long the next line of a batch must wait after this call has started.

        A server reads the prompts that it has in one step, which no chat can interrupt. Reading
        long ones in turn is no slower.
        """
        if not call.in_batch or call.tokens < LEAST_TOKENS or self.slots == 1:
            return 0
        if self.line_readings:
            return median_low(self.line_readings)
        return call.tokens * self.token_seconds

    def replaces(self, other: "ResidentModel") -> bool:
        """Whether the other is the same weights, with other load options."""
        same = (self.server, self.weights) == (other.server, other.weights)
        return same and self.weights is not None and other is not self

    def switch_seconds(self, call: "Call") -> float:
        """What its thread loses if another takes the slot. With a second cache, it is nothing."""
        if self.saves_prompts:
            rate = self._reread_rate
        elif self.switch_rate.recent:
            rate = self.switch_rate.mean
        elif self.keeps_prompts or self.slots > 1:
            rate = 0
        else:
            rate = self.cold_rate.mean
        if call.thread is None or rate < _NOTICEABLE_LOSS * self.cold_rate.mean:
            return 0
        return call.tokens * rate

    def reread_seconds(self, call: "Call") -> float:
        """The time that the call's thread loses if the model is unloaded."""
        return call.tokens * self._reread_rate if call.thread else 0

    def would_be_cut_off(self, call: "Call", now: float) -> bool:
        """Whether a foreground caller is likely to be back before this call's prompt is read.

        A server stops only between two batches of a prompt, so that caller would wait, for nothing.
        """
        if self.foreground_left_at is None or self.is_warm(call):
            return False
        seen = call.thread in self.threads and self.switch_rate.recent
        rate = self.switch_rate.mean if seen else self.token_seconds
        if self.saves_prompts and call.thread in self.threads:
            rate = self._reread_rate
        reading, pauses = call.tokens * rate, self.foreground_pauses
        usual = 2 * sum(pause <= reading for pause in pauses) >= max(len(pauses), 1)
        away = now - self.foreground_left_at
        if usual and away < min(reading, 4 * max(pauses)):
            return True
        # Even a prompt that fits most pauses would hold up some of a typist's quick calls.
        is_typing = away < min(2 * max(pauses, default=0), _TYPING_PAUSE) and (
            2 * sum(pause < _TYPING_PAUSE for pause in pauses) > len(pauses)
        )
        is_noticed = reading > max(self.foreground_time.mean, _NOTICEABLE_WAIT)
        return is_typing and is_noticed and now < call.since + _LONGEST_TYPING

    def is_occasional(self, call: "Call") -> bool:
        """Whether its caller is likely to stay away afterwards for longer than a swap takes."""
        cost = self.swap_seconds + self.reread_seconds(call)
        long = sum(pause > cost for pause in self.pauses)
        return call.caller is None and 2 * long >= max(len(self.pauses), 1)

    def is_warm(self, call: "Call") -> bool:
        return call.thread is not None and call.thread in self.in_slots

    def is_cached(self, call: "Call") -> bool:
        """Whether its thread's prompt is in a slot, or in the cache that the server has besides."""
        thread = self.threads.get(call.thread or "")
        has_run = self.phase == "loaded" and thread is not None and thread.load == self.loads
        return self.is_warm(call) or (has_run and not self.switch_seconds(call))

    @property
    def swap_seconds(self) -> float:
        return self.load_time.mean + self.unload_time.mean

    @property
    def _reread_rate(self) -> float:
        if self.saves_prompts:
            return min(self.cold_rate.mean, self.save_rate.mean + self.restore_rate.mean)
        return self.cold_rate.mean


@dataclass(frozen=True, eq=False)
class Call:
    resident: ResidentModel
    priority: Priority
    client: str
    since: float
    """The time at which the call was asked for."""
    caller: str | None = None
    """The task that makes it. Calls from the model endpoints have none."""
    preemptible: bool = False
    thread: str | None = None
    """The conversation that the call belongs to, or None if no other call will begin like it."""
    tokens: int = 0
    account: str | None = None
    """The key or the listener that it comes from."""
    in_batch: bool = False
