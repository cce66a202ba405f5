"""Deadlines, as scheduled messages. Nothing is held in a worker while they run."""

from datetime import timedelta

from shunter_schemas import Envelope, TimerFired, TimerSet

from . import subjects
from .connection import retry_on_outage
from .log import Log, new_envelope
from .subjects import LaneId


async def schedule(log: Log, lane: LaneId, cause: Envelope, timer: TimerSet) -> None:
    """Have `timer.fired` delivered to the lane. Repeating this gives the same input again."""
    due = timer.at or cause.time + timedelta(seconds=timer.seconds)
    fired = new_envelope(
        TimerFired(name=timer.name), lane, f"timer-{timer.name}", log.source, cause
    )
    payload = fired.model_copy(update={"to": lane.name, "time": due}).model_dump_json().encode()
    headers = {
        "Nats-Schedule": f"@at {due.isoformat()}",
        "Nats-Schedule-Target": subjects.timer(lane, timer.name, timer.owner.queue),
    }
    pending = subjects.timer(lane, timer.name, "pending")
    await retry_on_outage(lambda: log.js.publish(pending, payload, headers=headers))
