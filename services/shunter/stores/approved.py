"""Reads a task's approvals from the log, as an effect does just before it runs."""

import json
from functools import reduce

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.config.secrets import HIDDEN, is_redacted
from shunter.engine.allowance import Allowance
from shunter_schemas import APPROVALS, ApprovalDecided, Failure, Json

REDACTED = Failure(
    kind="invalid_arguments",
    code="redacted",
    message=f"It was not run: the arguments held a secret, of which only {HIDDEN} is left.",
)


async def changed_by_redaction(
    log: Log, lane: LaneId, arguments: Json, approval: str | None
) -> bool:
    """Whether redaction has changed the arguments, unless a person has approved them like that."""
    if not is_redacted(arguments):
        return False
    approved = (d.arguments for d in await decisions_of(log, lane) if d.id == approval)
    return json.dumps(next(approved, None)).count(HIDDEN) != json.dumps(arguments).count(HIDDEN)


async def allowance_of(log: Log, lane: LaneId) -> Allowance:
    return reduce(Allowance.after, await decisions_of(log, lane), Allowance())


async def decisions_of(log: Log, lane: LaneId) -> list[ApprovalDecided]:
    """The answers to the requests of this lane's task."""
    decisions = subjects.events(lane.client, lane.scope, APPROVALS.lane, ApprovalDecided.type)
    events = [(await log.envelope(entry)).data async for entry in log.read(decisions)]
    return [event for event in events if isinstance(event, ApprovalDecided)]
