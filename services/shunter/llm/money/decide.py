"""Decides whether a call may spend, and its final charge."""

from collections.abc import Iterable
from decimal import Decimal

from shunter.base.text import dollars, may_cost
from shunter.config.root import Settings
from shunter_schemas import (
    ApprovalDecided,
    Charge,
    Event,
    FailureKind,
    Outcome,
    Priority,
    SpendAction,
)
from shunter_schemas.actions import Spender

from ..faults import Fault, refused

TASK_LIMIT = "max_cost"


def check_price(
    model: str, cost: Decimal, priority: Priority, settings: Settings, spender: Spender = "call"
) -> None:
    """Raise a Fault if one call or job may not cost so much."""
    if priority == "background" and cost > (limit := settings.auto_reject_threshold_usd):
        cap = "coding.agents.{}.max_usd" if spender == "job" else "models.{}.max_output_tokens"
        raise refused(
            "too_dear",
            f"{may_cost(spender, model, cost)}, which is above the "
            f"{dollars(limit)} allowed in the background. Raise "
            f"settings.auto_reject_threshold_usd, or lower {cap.format(model)}.",
        )


def over_budget(wish: str, whose: str, left: Decimal, budget: Decimal, fix: str) -> Fault:
    message = (
        f"{wish}, but {whose} has "
        f"{dollars(max(left, Decimal(0)))} left of its monthly budget of {dollars(budget)}. {fix}"
    )
    return Fault("over_budget", "monthly_budget", message, retry=False)


def over_limit(wish: str, left: Decimal, limit: Decimal) -> Fault:
    rest = f"{dollars(max(left, Decimal(0)))} left of its max_cost_usd of {dollars(limit)}"
    return Fault("over_budget", TASK_LIMIT, f"{wish}, but the task has {rest}.", retry=False)


def rejected(spend: SpendAction, refusal: ApprovalDecided) -> Fault:
    kind: FailureKind = "over_budget" if spend.over_budget else "needs_approval"
    message = (
        f"{may_cost(spend.spender, spend.model, spend.cost_usd)}, and the task was "
        f"refused approval to spend. {refusal.reason or ''}"
    )
    return Fault(kind, "rejected", message.strip(), retry=False)


def charge(attempt: int, lane: Iterable[Event]) -> Charge | None:
    """The attempt's cost, by the effect's lane. None while it may still run."""
    for event in lane:
        if isinstance(event, Charge) and event.attempt == attempt:
            return event
        if isinstance(event, Outcome):  # It was reserved for, and never began.
            return Charge(attempt=0, cost_usd=Decimal(0))
    return None
