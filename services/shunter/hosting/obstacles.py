"""Tells whether work can advance at all, for readiness, the metrics and `doctor`."""

from shunter.bus.log import Log
from shunter.bus.room import FULL

from .replicas import replicas_of


async def obstacle_to_work(log: Log) -> str | None:
    """The cause and its fix, if no task can go on."""
    if await log.room.share() >= FULL:
        return (
            f"The log is over {FULL:.0%} full, so no call or tool begins. Check that the ailog "
            "worker and PostgreSQL run, or raise log_max_gb."
        )
    if log.stalled or any(replica.stalled for replica in await replicas_of(log.js, "*")):
        return "NATS takes no writes. Make room on its disk; one of your own then needs a restart."
    return None
