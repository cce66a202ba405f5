"""The consumer loop's metrics."""

from prometheus_client import Counter, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
QUEUE_WAIT = Histogram(
    "shunter_queue_wait_seconds",
    "From a message's storing to its first delivery.",
    ["queue"],
    buckets=SECONDS,
)
DEAD_LETTERS = Counter("shunter_dead_letters", "Messages that were set aside.", ["queue"])
