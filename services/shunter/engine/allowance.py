"""Asking to spend or to use the cloud, and what people have answered for a task."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from shunter_schemas import (
    ApprovalDecided,
    CloudAction,
    CodingPaused,
    CodingRequested,
    Event,
    LlmPaused,
    LlmRequested,
    Pause,
    SpendAction,
    TaskSettings,
)
from shunter_schemas.approvals import CLOUD_USE
from shunter_schemas.settings import Consent


@dataclass(frozen=True)
class Allowance:
    usd: Decimal = Decimal(0)
    """What the task may spend beyond its client's budget and threshold."""
    refusal: ApprovalDecided | None = None
    """A person's refusal to spend, after which the task doesn't ask for money again."""
    cloud: Consent | None = None
    """Whether its text may go to the cloud. None until a person has said."""

    def after(self, event: Event) -> Self:
        match event:
            case ApprovalDecided(decision="approve" | "reject") if event.action_type == CLOUD_USE:
                return replace(self, cloud="given" if event.decision == "approve" else "refused")
            case ApprovalDecided(action_type="cloud_spend", decision="reject"):
                return replace(self, refusal=event)
            case ApprovalDecided(allowance_usd=Decimal() as more):
                return replace(self, usd=self.usd + more)
        return self


def pause(
    request: LlmRequested | CodingRequested,
    seq: int,
    action: SpendAction | CloudAction,
    settings: TaskSettings,
) -> Pause:
    return (LlmPaused if isinstance(request, LlmRequested) else CodingPaused)(
        reply_to=request.cancel_route,
        action=action,
        require_approval=settings.require_approval,
        timeout_seconds=settings.patience(request.priority),
        request=seq,
        caller=request.reply_to,
    )
