"""Asking for leave to spend, and what people have said about a task's spending."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from shunter_schemas import (
    ApprovalDecided,
    CodingPaused,
    CodingRequested,
    Event,
    LlmPaused,
    LlmRequested,
    Pause,
    SpendAction,
    TaskSettings,
)


@dataclass(frozen=True)
class Allowance:
    usd: Decimal = Decimal(0)
    """What the task may spend beyond its client's budget and threshold."""
    refusal: ApprovalDecided | None = None
    """Once there is one, the task doesn't ask for money again."""

    def after(self, event: Event) -> Self:
        match event:
            case ApprovalDecided(action_type="cloud_spend", decision="reject"):
                return replace(self, refusal=event)
            case ApprovalDecided(allowance_usd=Decimal() as more):
                return replace(self, usd=self.usd + more)
        return self


def pause(
    request: LlmRequested | CodingRequested, seq: int, spend: SpendAction, settings: TaskSettings
) -> Pause:
    return (LlmPaused if isinstance(request, LlmRequested) else CodingPaused)(
        reply_to=request.cancel_route,
        action=spend,
        require_approval=settings.require_approval,
        timeout_seconds=settings.patience(request.priority),
        request=seq,
        caller=request.reply_to,
    )
