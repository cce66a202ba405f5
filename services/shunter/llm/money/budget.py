"""Finds the money for an attempt: in the budget, in the task's allowance, or by asking for one."""

from decimal import Decimal

from shunter.config.settings import EffectiveSettings
from shunter.stores.approved import allowance_of
from shunter_schemas import SpendAction

from ..faults import Fault
from . import decide
from .ledger import Ledger, Reservation


class NeedsApproval(Exception):
    def __init__(self, spend: SpendAction) -> None:
        self.spend = spend


async def reserve(
    ledger: Ledger,
    reservation: Reservation,
    cost: Decimal,
    settings: EffectiveSettings,
    *,
    in_task: bool,
) -> None:
    """Reserve a call's cost. Raises NeedsApproval if a person could allow it, or else a Fault."""
    may_ask = in_task and "cloud_spend" in settings.require_approval
    expensive = may_ask and cost > settings.approval_threshold_usd
    if not expensive:
        try:
            budgets = settings.monthly_budget_usd, settings.project_budget_usd
            return await ledger.reserve(reservation, *budgets)
        except Fault as fault:
            if not may_ask or fault.failure.code == decide.TASK_LIMIT:
                raise
    allowance = await allowance_of(ledger.log, reservation.lane)
    if await ledger.reserve_allowed(reservation, allowance.usd):
        return None
    spend = SpendAction(
        spender=reservation.spender,
        model=reservation.model,
        cost_usd=cost,
        reserve_usd=reservation.usd,
        over_budget=not expensive,
        allowed_usd=allowance.usd,
    )
    raise decide.rejected(spend, allowance.refusal) if allowance.refusal else NeedsApproval(spend)
