"""What a crash or a cancel means for a tool call, whichever worker runs it."""

from shunter_schemas import (
    CANCELLED,
    AttemptFailed,
    Claim,
    Failure,
    Outcome,
    Route,
    ToolFailed,
    ToolRequested,
    ToolRetrying,
    ToolStarted,
)

from .effect_state import EffectState
from .effects import INTERRUPTED, Effect

CUT_OFF = Failure(kind="cancelled", code="outcome_unknown", message="It was cancelled as it ran.")


class ToolEffect(Effect[ToolRequested]):
    def lost(self, request: ToolRequested, state: EffectState) -> AttemptFailed | Outcome | None:
        if isinstance(state.claim, ToolStarted) and state.claim.idempotent:
            return ToolRetrying(attempt=state.claim.attempt, failure=INTERRUPTED)
        return super().lost(request, state)

    def failed(self, state: EffectState, reply_to: Route, failure: Failure) -> Outcome:
        cut_off = state.claim and failure == CANCELLED
        return ToolFailed(reply_to=reply_to, failure=CUT_OFF if cut_off else failure)

    def must_finish(self, claim: Claim) -> bool:
        return isinstance(claim, ToolStarted) and not claim.idempotent
