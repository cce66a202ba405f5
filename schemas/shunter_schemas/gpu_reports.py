"""What a GPU has done over some days, and what its queue has gained."""

from datetime import date

from pydantic import ConfigDict, Field

from .base import Model


class GpuTotals(Model):
    """Sums over some time."""

    busy_seconds: dict[str, float] = Field(default_factory=dict)
    """By model, program or lease. Those that worked at the same time share that time."""
    loads: int = 0
    swap_seconds: float = 0
    """The time that went to loading and unloading."""
    preemptions: int = 0
    preempted_seconds: float = 0
    """The time for which the preempted calls had run."""
    holds: int = 0
    """How often a model or a slot was kept from another call, for a caller who did come back."""
    held_tokens: int = 0
    """An estimate of the prompt tokens that would have been read again without those holds."""
    held_seconds: float = 0
    """An estimate of the time that this would have taken."""
    restores: int = 0
    restored_tokens: int = 0
    """The prompt tokens that servers have reported as cached after a slot was restored."""
    restored_seconds: float = 0
    """An estimate of the time to read them, less the time to save and restore them."""


class GpuDay(GpuTotals):
    """One day, in UTC."""

    day: date


class CallerWaits(Model):
    """How long one key's or listener's calls have waited for their turn."""

    client: str
    caller: str | None
    calls: int
    seconds: float
    """The sum of their waits."""
    longest_seconds: float


class GpuReport(Model):
    """One GPU, from the start of `first_day` to the end of `last_day`."""

    gpu: str
    first_day: date
    last_day: date
    totals: GpuTotals
    days: tuple[GpuDay, ...]
    """The days on which it did anything, the earliest first."""
    waits: tuple[CallerWaits, ...]


class DaySpan(Model):
    """The days of a report, in UTC."""

    model_config = ConfigDict(defer_build=False)

    since: date | None = None
    """The first day. By default, six days before the last."""
    until: date | None = None
    """The last day. By default, today."""
