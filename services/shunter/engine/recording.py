"""The recorded results and approvals that a fork reuses.

Lanes are named by position, so a request's recorded result is in the lane of the same name.
"""

from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal
from itertools import pairwise

from shunter_schemas import (
    Action,
    ApprovalProposed,
    ApprovalResolved,
    AttemptReport,
    Charge,
    CheckRequested,
    CodingRequested,
    ContextRequested,
    Envelope,
    Event,
    Failure,
    Fork,
    LlmRequested,
    Outcome,
    Request,
    ToolAction,
    ToolFailed,
    ToolRequested,
    ToolStarted,
)

FORK = "fork"
"""Who settles a reused approval. A request with it may only get a recorded result."""

_NO_RESULT = ("cancelled", "dead_letter")
_OUTCOME_UNKNOWN = Failure(
    kind="outcome_unknown",
    message="The task that this is a fork of began this call, and has no result for it.",
)


class Recording:
    def __init__(self, fork: Fork, events: Mapping[int, Envelope]) -> None:
        self._at = fork.at
        self._lanes: dict[str, dict[int, Event]] = defaultdict(dict)
        self._requests: dict[str | None, Request] = {}
        self._rulings: dict[str | None, list[tuple[int, ApprovalResolved]]] = defaultdict(list)
        for seq, envelope in events.items():
            self._lanes[envelope.lane][seq] = event = envelope.data
            if isinstance(event, Request):
                self._requests[envelope.to] = event
            elif isinstance(event, ApprovalResolved):
                self._rulings[envelope.to].append((seq, event))

    def outcome(self, lane: str, request: Request) -> Outcome | None:
        """The recorded answer to the request, free of charge. None if the effect is to run."""
        if _gist(request) != _gist(self._requests.get(lane)) or not (events := self._lanes[lane]):
            return None
        end, outcome = next(
            ((seq, each) for seq, each in events.items() if isinstance(each, Outcome)), (0, None)
        )
        failure = getattr(outcome, "failure", None)
        if failure and failure.kind in _NO_RESULT:
            outcome = None
        if any(seq <= self._at and _may_act(event) for seq, event in events.items()):
            # A write that had begun is never repeated, however late its result came.
            return outcome or ToolFailed(reply_to=request.reply_to, failure=_OUTCOME_UNKNOWN)
        return _free(outcome) if outcome and end <= self._at else None

    def ruling(self, number: int, proposal: ApprovalProposed) -> ApprovalResolved | None:
        """The recorded answer to a lane's proposal with this number, from 0.

        An approval to run is taken over only together with the result.
        """
        proposer = proposal.reply_to.lane
        events = self._lanes[proposer].items()
        proposed = [(seq, each) for seq, each in events if isinstance(each, ApprovalProposed)]
        for seq, recorded in proposed[number : number + 1]:
            end, ruling = next(
                (each for each in self._rulings[proposer] if each[0] > seq), (0, None)
            )
            if ruling is None or end > self._at or ruling.decision == "cancel":
                break
            if _asked(recorded.action) == _asked(proposal.action) and (
                ruling.arguments is None or self._has_result_after(proposer, seq)
            ):
                return ruling.model_copy(update={"by": FORK, "id": None})
        return None

    def _has_result_after(self, proposer: str, proposed: int) -> bool:
        for (seq, _), (_, request) in pairwise(_asking(self._lanes[proposer])):
            if seq == proposed and isinstance(request, ToolRequested | CodingRequested):
                return self.outcome(request.route.lane, request) is not None
        return False


def needs_recorded_result(request: Request) -> bool:
    """Whether the request has only a reused approval, with which it must not run."""
    return isinstance(request, ToolRequested | CodingRequested) and request.approval == FORK


def _asking(lane: Mapping[int, Event]) -> list[tuple[int, Event]]:
    return [
        (seq, each) for seq, each in lane.items() if isinstance(each, ApprovalProposed | Request)
    ]


def _gist(request: Request | None) -> object:
    """A key that two requests share if one's result serves the other. Prompts may differ."""
    match request:
        case LlmRequested(job=None):
            return request.action
        case ToolRequested() | CheckRequested():
            return request.tool, request.arguments
        case CodingRequested():
            return request.arguments, request.edits
        case ContextRequested():
            return request.project, request.search
    return object()


def _asked(action: Action) -> object:
    if isinstance(action, ToolAction):
        return action.tool.name, action.arguments, bool(action.unknown_outcome)
    return action


def _may_act(event: Event) -> bool:
    return isinstance(event, ToolStarted) and not event.idempotent


def _free(outcome: Outcome) -> Outcome:
    changes: dict[str, object] = {}
    if isinstance(outcome, Charge):
        changes |= {"attempt": 0, "cost_usd": Decimal(0), "cost_estimated": False}
    if isinstance(outcome, AttemptReport):
        changes |= {"response": outcome.response.model_copy(update={"usage": None})}
        changes |= {"duration_ms": None}
    return outcome.model_copy(update=changes)
