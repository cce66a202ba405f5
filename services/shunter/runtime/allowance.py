"""What people have said about a task's spending."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from shunter_schemas import ApprovalDecided, Event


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
