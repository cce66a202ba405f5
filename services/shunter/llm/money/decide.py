"""Whether a call may spend, and what it is charged in the end."""

from collections.abc import Iterable
from decimal import Decimal

from shunter.runtime.config import Settings
from shunter_schemas import AttemptReport, Event, Outcome, Priority

from ..faults import Fault, refused
from .prices import dollars


def check_price(
    model: str, cost: Decimal, priority: Priority, settings: Settings, *, in_task: bool
) -> None:
    """Raise a Fault if one call may not cost so much."""
    dear = f'A call to model "{model}" may cost {dollars(cost)}, which is above'
    lower = f"or lower models.{model}.max_output_tokens."
    if priority == "background" and cost > (limit := settings.auto_reject_threshold_usd):
        mend = f"Raise settings.auto_reject_threshold_usd, {lower}"
        raise refused("too_dear", f"{dear} the {dollars(limit)} allowed in the background. {mend}")
    if in_task and cost > (limit := settings.approval_threshold_usd):
        message = (
            f"{dear} {dollars(limit)} and so needs an approval, which can't be asked for. "
            f"Raise settings.approval_threshold_usd, {lower}"
        )
        raise Fault("needs_approval", "above_threshold", message, retry=False)


def over_budget(model: str, client: str, cost: Decimal, left: Decimal, budget: Decimal) -> Fault:
    message = (
        f'A call to model "{model}" may cost {dollars(cost)}, but client "{client}" has '
        f"{dollars(max(left, Decimal(0)))} left of its monthly budget of {dollars(budget)}. "
        "Raise settings.monthly_budget_usd."
    )
    return Fault("over_budget", "monthly_budget", message, retry=False)


def charge(attempt: int, lane: Iterable[Event]) -> AttemptReport | None:
    """What the call's lane says that the attempt cost. None while it may still run."""
    for event in lane:
        if isinstance(event, AttemptReport) and event.attempt == attempt:
            return event
        if isinstance(event, Outcome):  # It was reserved for, and never began.
            return AttemptReport(attempt=0, cost_usd=Decimal(0))
    return None
