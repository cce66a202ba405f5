"""The decisions of a task's approvals lane."""

from datetime import datetime, timedelta

from shunter_schemas import (
    APPROVALS,
    ApprovalDecided,
    ApprovalDeferred,
    ApprovalNoted,
    ApprovalRequested,
    ApprovalResolved,
    CancelRequested,
    CloudAction,
    Envelope,
    Event,
    InputIgnored,
    Note,
    Proposal,
    Proposed,
    Route,
    Ruling,
    SpendAction,
    TimerFired,
    TimerSet,
    ToolAction,
)
from shunter_schemas.approvals import CLOUD_USE, DEADLINE

from . import policy
from .state import Approvals, OpenRequest


def next_event(lane: Approvals) -> Event | None:
    """The next event that the lane must append, if any."""
    for case in lane.cases:
        if isinstance(case.request, ApprovalNoted):
            return _unasked(case.request.proposed.reply_to)
        if case.decided:
            return _after_decision(lane, case.request, case.decided)
        if warned := _warned(lane, case.request.proposed):
            return _request(case.request.id, warned, case.request.deadline)
        if case.request.deadline and not case.timed:
            return _timer(case, case.request)
    if lane.deferred and not lane.asking_for("cloud_spend", CLOUD_USE):
        return _unasked(lane.deferred[0])
    return None


def react(lane: Approvals, message: Envelope) -> Event:
    """The one event that records an input."""
    match event := message.data:
        case Proposal() if event.reply_to not in lane.withdrawn:
            proposed = Proposed(**{name: getattr(event, name) for name in Proposed.model_fields})
            return _consider(lane, proposed, message.subject, message.time)
        case CancelRequested():
            for request in lane.pending.values():
                if request.proposed.reply_to == event.reply_to:
                    return _decided(request, Ruling(decision="cancel", by="cancel"))
            return ApprovalResolved(reply_to=event.reply_to, decision="cancel", by="cancel")
        case TimerFired():
            for case in lane.cases:
                if case.timer == event.name and (overdue := lane.pending.get(case.request.id)):
                    return expired(overdue)
    return InputIgnored(input=message.type)


def expired(request: ApprovalRequested) -> ApprovalDecided:
    reason = "Nobody answered before the deadline."
    return _decided(request, Ruling(decision="reject", by=DEADLINE, reason=reason))


def _consider(lane: Approvals, proposed: Proposed, task: str, time: datetime) -> Event:
    action, id = proposed.action, f"{task}.{lane.count + 1}"
    if isinstance(action, Note):
        return ApprovalNoted(**dict(policy.assess(action)), id=id, proposed=proposed)
    if isinstance(action, SpendAction):
        # The ledger has the last word on money, so "approve" only means "look again".
        if lane.allowance.refusal or lane.allowance.usd > action.allowed_usd:
            return _unasked(proposed.reply_to)
        if lane.asking_for("cloud_spend"):
            return ApprovalDeferred(reply_to=proposed.reply_to)
    if isinstance(action, CloudAction):
        if lane.allowance.cloud:  # Routing reads the answer for itself.
            return _unasked(proposed.reply_to)
        if lane.asking_for(CLOUD_USE):
            return ApprovalDeferred(reply_to=proposed.reply_to)
    if isinstance(action, ToolAction):
        proposed = _with_history(lane, proposed, action)
        proposed = _warned(lane, proposed) or proposed
        if not policy.must_ask(proposed, lane.grants):
            approval = {"arguments": action.arguments, "fingerprint": policy.fingerprint(action)}
            return _unasked(proposed.reply_to).model_copy(update=approval)
    timeout = proposed.timeout_seconds
    return _request(id, proposed, time + timedelta(seconds=timeout) if timeout else None)


def _with_history(lane: Approvals, proposed: Proposed, action: ToolAction) -> Proposed:
    earlier = lane.calls.get(policy.fingerprint(action))
    if action.unknown_outcome or (
        (action.retry or action.traits.approved_once) and earlier == "allowed"
    ):
        return proposed
    return proposed.model_copy(update={"action": action.model_copy(update={"earlier": earlier})})


def _warned(lane: Approvals, proposed: Proposed) -> Proposed | None:
    """The proposal with the warning that a restore calls for, if it lacks that."""
    action = proposed.action
    if not lane.restored or not isinstance(action, ToolAction) or action.restored:
        return None
    return proposed.model_copy(update={"action": action.model_copy(update={"restored": True})})


def _after_decision(lane: Approvals, request: ApprovalRequested, decided: ApprovalDecided) -> Event:
    proposed, call = request.proposed, None
    if isinstance(proposed.action, ToolAction) and decided.arguments is not None:
        edited = proposed.action.model_copy(
            update={"arguments": decided.arguments, "earlier": None, "preview": None}
        )
        call = policy.fingerprint(edited)
        if policy.riskier(policy.assess(edited).risk, request.risk):
            id = f"{request.id.rpartition('.')[0]}.{lane.count + 1}"
            return _request(id, proposed.model_copy(update={"action": edited}), request.deadline)
    ruling = {name: getattr(decided, name) for name in Ruling.model_fields}
    return ApprovalResolved(**ruling, id=request.id, reply_to=proposed.reply_to, fingerprint=call)


def _request(id: str, proposed: Proposed, deadline: datetime | None) -> ApprovalRequested:
    assessment = dict(policy.assess(proposed.action))
    return ApprovalRequested(**assessment, id=id, deadline=deadline, proposed=proposed)


def _timer(case: OpenRequest, request: ApprovalRequested) -> TimerSet:
    seconds = request.proposed.timeout_seconds or 0
    return TimerSet(name=case.timer, seconds=seconds, at=request.deadline, owner=APPROVALS)


def _decided(request: ApprovalRequested, ruling: Ruling) -> ApprovalDecided:
    return ApprovalDecided(**dict(ruling), id=request.id, action_type=request.action_type)


def _unasked(proposer: Route) -> ApprovalResolved:
    return ApprovalResolved(reply_to=proposer, decision="approve", by="policy")
