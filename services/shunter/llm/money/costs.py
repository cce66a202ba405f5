"""Sums the ledger up."""

from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, case, func, select

from shunter_schemas import Costs, DaySpending, GetCosts, Spending

from .ledger import Ledger, this_month
from .table import LEDGER

_MOST_ITEMS = 100
_ROW = LEDGER.c
_SUMS = func.sum(_ROW.usd).label("cost_usd"), func.count().label("calls")
# A call from the model endpoints has a scope, but is no task.
_GROUPS: dict[str, ColumnElement[Any]] = {
    "by_model": _ROW.model,
    "by_agent": _ROW.agent,
    "by_project": _ROW.project,
    "by_task": case((func.left(_ROW.task, 1) != "_", _ROW.task)),
}


async def get_costs(ledger: Ledger, budget: Decimal, query: GetCosts) -> Costs:
    await ledger.settle_all(query.client)
    month = query.month or this_month()
    in_month = (_ROW.client == query.client, _ROW.month == month)
    usd = func.sum(_ROW.usd)
    parts = (_ROW.settled, _ROW.estimated, ~_ROW.settled, _ROW.allowed)
    totals = select(*(func.coalesce(usd.filter(part), 0) for part in parts)).where(*in_month)
    groups = {}
    async with ledger.database.transaction() as connection:
        spent, estimated, reserved, allowed = (await connection.execute(totals)).one()
        for field, column in _GROUPS.items():
            sums = select(column.label("name"), *_SUMS)
            sums = sums.where(*in_month, _ROW.settled).group_by("name")
            rows = await connection.execute(sums.order_by(usd.desc(), "name").limit(_MOST_ITEMS))
            groups[field] = tuple(Spending(**row) for row in rows.mappings())
        daily = select(_ROW.day, _ROW.model.label("name"), *_SUMS).where(*in_month, _ROW.settled)
        daily = daily.group_by("day", "name").order_by(_ROW.day.nulls_first(), "name")
        by_day = tuple(DaySpending(**row) for row in (await connection.execute(daily)).mappings())
    return Costs(
        month=month,
        budget_usd=budget + allowed,
        allowed_usd=allowed,
        spent_usd=spent,
        estimated_usd=estimated,
        reserved_usd=reserved,
        remaining_usd=budget + allowed - spent - reserved,
        by_day=by_day,
        **groups,
    )
