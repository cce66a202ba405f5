"""A GPU's queue and its report, for the terminal and the pages."""

from collections import defaultdict
from dataclasses import dataclass

from shunter_schemas import CancelledWork, GpuCall, GpuTotals, GpuView

from .text import duration

_MOST_CALLS = 12
_FEWEST_OF_A_CALLER = 2


@dataclass(frozen=True)
class CallerQueue:
    """One caller's part of a GPU's queue."""

    client: str
    caller: str | None
    shown: list[GpuCall]
    running: int
    waiting: int

    @property
    def hidden(self) -> int:
        return self.running + self.waiting - len(self.shown)


def by_caller(gpu: GpuView) -> list[CallerQueue]:
    """Every caller is shown, however many calls another one has."""
    calls: dict[tuple[str, str | None], list[GpuCall]] = defaultdict(list)
    for call in (*gpu.running, *gpu.queue):
        calls[call.client, call.caller].append(call)
    most = max(_MOST_CALLS // max(len(calls), 1), _FEWEST_OF_A_CALLER)
    queues = []
    for (client, caller), own in calls.items():
        running = [call for call in own if call.wait is None]
        waiting = [call for call in own if call.wait]
        shown = running[: most - min(len(waiting), 1)]  # One that waits tells why they do.
        shown += waiting[: most - len(shown)]
        queues.append(CallerQueue(client, caller, shown, len(running), len(waiting)))
    return queues


def holder_of(call: GpuCall) -> str | None:
    """The process that holds a lease, as far as it has told."""
    parts = [f"process {call.pid}" if call.pid else None, f"on {call.host}" if call.host else None]
    return " ".join(filter(None, parts)) or None


def cancelled_in_words(work: CancelledWork) -> str:
    nouns = {
        "calls": ("call", "calls"),
        "tasks": ("task", "tasks"),
        "batches": ("batch", "batches"),
        "leases": ("lease", "leases"),
        "jobs": ("program's jobs", "programs' jobs"),
    }
    parts = [f"{count:,} {nouns[kind][count > 1]}" for kind, count in work if count]
    return f"Cancelled {', '.join(parts)}." if parts else "There was nothing to cancel."


def figures_of(totals: GpuTotals) -> dict[str, str]:
    """A report's sums as sentences. Each estimate begins with "about"."""
    held = f"about {totals.held_tokens:,} prompt tokens and about {duration(totals.held_seconds)}"
    restored = f"{totals.restored_tokens:,} prompt tokens"
    restored += f" and about {duration(totals.restored_seconds)}"
    counts = {
        "Loads": (totals.loads, f"with {duration(totals.swap_seconds)} for loading and unloading"),
        "Preemptions": (totals.preemptions, f"which lost {duration(totals.preempted_seconds)}"),
        "Holds": (totals.holds, f"which saved {held}"),
        "Restores": (totals.restores, f"which saved {restored}"),
    }
    figures = {"Busy": duration(sum(totals.busy_seconds.values()))}
    for name, (count, words) in counts.items():
        figures[name] = f"{count:,}, {words}" if count else "None"
    return figures
