"""Puts a change to the system's set-up on record."""

import uuid
from contextlib import suppress

from shunter.base.digests import digest
from shunter_schemas import Change

from .log import Conflict, Log, new_envelope
from .subjects import LaneId


async def record_change(log: Log, client: str, change: Change, once: object = None) -> None:
    """`once` is the same for each repeat of a request, and then the change has one event."""
    name = digest(change.type, once)[:24] if once else uuid.uuid4().hex[:24]
    lane = LaneId(client, f"_change-{name}", "change")
    if not await log.retired(client, lane.scope):
        with suppress(Conflict):
            await log.append(new_envelope(change, lane, 1, log.source, None), after=0)
