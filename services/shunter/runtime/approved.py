"""What people have approved for a task, as an effect reads it just before it runs."""

import json
from functools import reduce

from shunter_schemas import APPROVALS, ApprovalDecided, Failure, Json

from . import subjects
from .allowance import Allowance
from .log import Log
from .secrets import HIDDEN, is_redacted
from .subjects import LaneId

CHANGED = Failure(
    kind="needs_approval",
    code="changed",
    message="Its definition or its target has changed since it was approved, so it was not run.",
)
REDACTED = Failure(
    kind="invalid_arguments",
    code="redacted",
    message=f"It was not run: the arguments held a secret, of which only {HIDDEN} is left.",
)


async def lost_a_secret(log: Log, lane: LaneId, arguments: Json, approval: str | None) -> bool:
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
