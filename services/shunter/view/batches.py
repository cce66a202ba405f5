"""A batch's progress in words, for the terminal and the pages."""

from shunter_schemas import BatchView

from .text import duration


def progress_of(batch: BatchView) -> str:
    counts = batch.request_counts
    if batch.status == "failed":
        return "Its file has faults, so no line was run."
    if not counts.total:
        return "It has not begun." if batch.is_open else "It was cancelled before it began."
    words = f"{counts.answered:,} of {counts.total:,} lines"
    if counts.failed:
        words += f", {counts.failed:,} failed"
    if batch.status == "in_progress" and batch.seconds_left is not None:
        words += f", about {duration(batch.seconds_left)} left"
    return f"{words}."
