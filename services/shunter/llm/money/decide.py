"""Whether a call may spend, and what it is charged in the end."""

from collections.abc import Iterable
from decimal import Decimal

from shunter.runtime.config import Settings
from shunter.runtime.text import dollars
from shunter_schemas import (
    ApprovalDecided,
    AttemptReport,
    Event,
    FailureKind,
    Outcome,
    Priority,
    SpendAction,
)

from ..faults import Fault, refused


def check_price(model: str, cost: Decimal, priority: Priority, settings: Settings) -> None:
    """Raise a Fault if one call may not cost so much."""
    if priority == "background" and cost > (limit := settings.auto_reject_threshold_usd):
        raise refused(
            "too_dear",
            f'A call to model "{model}" may cost {dollars(cost)}, which is above the '
            f"{dollars(limit)} allowed in the background. Raise "
            f"settings.auto_reject_threshold_usd, or lower models.{model}.max_output_tokens.",
        )


def over_budget(model: str, whose: str, cost: Decimal, left: Decimal, budget: Decimal) -> Fault:
    message = (
        f'A call to model "{model}" may cost {dollars(cost)}, but {whose} has '
        f"{dollars(max(left, Decimal(0)))} left of its monthly budget of {dollars(budget)}. "
        "Raise settings.monthly_budget_usd."
    )
    return Fault("over_budget", "monthly_budget", message, retry=False)


def rejected(spend: SpendAction, refusal: ApprovalDecided) -> Fault:
    kind: FailureKind = "over_budget" if spend.over_budget else "needs_approval"
    message = (
        f'A call to model "{spend.model}" may cost {dollars(spend.cost_usd)}, and the task was '
        f"refused leave to spend. {refusal.reason or ''}"
    )
    return Fault(kind, "rejected", message.strip(), retry=False)


def charge(attempt: int, lane: Iterable[Event]) -> AttemptReport | None:
    """What the call's lane says that the attempt cost. None while it may still run."""
    for event in lane:
        if isinstance(event, AttemptReport) and event.attempt == attempt:
            return event
        if isinstance(event, Outcome):  # It was reserved for, and never began.
            return AttemptReport(attempt=0, cost_usd=Decimal(0))
    return None
