"""The state of a task's approvals lane.

All of a task's approvals share the lane, as one answer can bear on the next request.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from shunter.engine.allowance import Allowance
from shunter_schemas import (
    ApprovalDecided,
    ApprovalDeferred,
    ApprovalNoted,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalRestored,
    Event,
    Risk,
    Route,
    TimerSet,
    ToolAction,
)
from shunter_schemas.actions import Earlier

from .policy import fingerprint, grant_for, grant_for_edits


@dataclass(frozen=True)
class OpenRequest:
    """A request or a note whose proposer has not been answered."""

    request: ApprovalRequested | ApprovalNoted
    timed: bool = False
    decided: ApprovalDecided | None = None

    @property
    def proposer(self) -> Route:
        return self.request.proposed.reply_to

    @property
    def timer(self) -> str:
        return f"deadline-{self.request.id.rpartition('.')[2]}"


@dataclass(frozen=True)
class Approvals:
    count: int = 0
    cases: tuple[OpenRequest, ...] = ()
    """A proposer waits for one thing at a time, so it has at most one."""
    deferred: tuple[Route, ...] = ()
    withdrawn: frozenset[Route] = frozenset()
    """Proposers that were cancelled. Their proposal may still be on its way."""
    grants: Mapping[str, Risk] = field(default_factory=dict)
    calls: Mapping[str, Earlier] = field(default_factory=dict)
    """What came of each call so far, by its fingerprint."""
    allowance: Allowance = field(default_factory=Allowance)
    restored: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case ApprovalRequested() | ApprovalNoted():
                cases = (*self._without(event.proposed.reply_to), OpenRequest(event))
                again = any(case.request.id == event.id for case in self.cases)
                return replace(self, count=self.count + (not again), cases=cases)
            case ApprovalRestored():
                return replace(self, restored=True)
            case TimerSet():
                timed = (replace(c, timed=True) if c.timer == event.name else c for c in self.cases)
                return replace(self, cases=tuple(timed))
            case ApprovalDeferred():
                return replace(self, deferred=(*self.deferred, event.reply_to))
            case ApprovalDecided():
                return self._decided(event)
            case ApprovalResolved(reply_to=proposer):
                return replace(
                    self,
                    cases=self._without(proposer),
                    calls={**self.calls, call: "allowed"}
                    if (call := event.fingerprint)
                    else self.calls,
                    deferred=tuple(other for other in self.deferred if other != proposer),
                    withdrawn=self.withdrawn
                    | ({proposer} if event.decision == "cancel" else set()),
                )
        return self

    @property
    def pending(self) -> dict[str, ApprovalRequested]:
        undecided = (case.request for case in self.cases if case.decided is None)
        return {each.id: each for each in undecided if isinstance(each, ApprovalRequested)}

    def asking_for(self, *types: str) -> bool:
        return any(case.request.action_type in types for case in self.cases)

    def _decided(self, event: ApprovalDecided) -> Self:
        request, grants, calls = self.pending[event.id], dict(self.grants), dict(self.calls)
        if isinstance(action := request.proposed.action, ToolAction):
            if event.for_task or (action.traits.approved_once and event.arguments is not None):
                approved = action.model_copy(update={"arguments": event.arguments or {}})
                grants[grant_for(approved)] = request.risk
            if action.traits.also_edits and event.arguments is not None:
                grants[grant_for_edits(action)] = request.risk
            if event.decision != "approve":
                calls[fingerprint(action)] = "refused"
        cases = (replace(c, decided=event) if c.request.id == event.id else c for c in self.cases)
        return replace(
            self,
            cases=tuple(cases),
            grants=grants,
            calls=calls,
            allowance=self.allowance.after(event),
        )

    def _without(self, proposer: Route) -> tuple[OpenRequest, ...]:
        return tuple(case for case in self.cases if case.proposer != proposer)
