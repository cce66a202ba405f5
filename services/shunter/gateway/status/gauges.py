"""The metrics of the system as a whole. Every gateway reports the same, so take their `max`."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Gauge

from .overview import Overview, System

_PATIENCE = 5  # Half of what Prometheus allows a scrape by default.


async def gauges_of(overview: Overview | None) -> CollectorRegistry:
    """The system's gauges.

    While NATS is down they say only that, as a stale backlog would mislead.
    """
    registry, system = CollectorRegistry(), None
    if overview and overview.connected:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                system = await overview.system()
    Gauge("shunter_bus_up", "Whether NATS answers.", registry=registry).set(system is not None)
    if system:
        _report(system, registry)
    return registry


def _report(system: System, registry: CollectorRegistry) -> None:
    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, registry=registry)

    gauge("shunter_log_bytes", "The log and its large bodies.").set(system.log_bytes)
    gauge("shunter_log_limit_bytes", "Tasks are refused at 80% of it.").set(system.log_limit)
    gauge("shunter_blocked", "Whether no task can advance.").set(system.obstacle is not None)
    replicas = gauge("shunter_replicas", "Running processes.", "worker")
    backlog = gauge("shunter_queue_messages", "A queue's backlog.", "worker", "queue", "state")
    oldest = gauge(
        "shunter_queue_oldest_seconds", "The age of its oldest waiting message.", "worker", "queue"
    )
    now = datetime.now(UTC)
    for worker in system.workers:
        replicas.labels(worker.name).set(len(worker.replicas))
        for queue in worker.queues:
            backlog.labels(worker.name, queue.name, "waiting").set(queue.waiting)
            backlog.labels(worker.name, queue.name, "in_progress").set(queue.in_progress)
            age = now - (queue.waiting_since or now)
            oldest.labels(worker.name, queue.name).set(max(age.total_seconds(), 0))
