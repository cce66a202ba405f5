"""Sums up the use of the models, and their speed."""

from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import RowMapping, func, select, text
from sqlmodel import col

from shunter.base.text import storable
from shunter.stores.database import Database
from shunter_schemas import GetUsage, ListSpeeds, ModelSpeed, MonthsUsage, Page

from ..tables import UsageRow

_MOST_ITEMS = 100
_COUNTS = ("calls", "prompt_tokens", "completion_tokens", "cost_usd")
_SPEEDS = text("""
    SELECT name AS model, avg(duration_ms) / 1000 AS call_seconds,
        nullif(sum(completion_tokens), 0) * 1000
            / sum(duration_ms) FILTER (WHERE completion_tokens > 0) AS tokens_per_second
    FROM unnest(CAST(:models AS text[])) AS name, LATERAL (
        SELECT * FROM ai_log WHERE model = name AND id IS NOT NULL ORDER BY id DESC LIMIT 50
    ) AS latest
    WHERE status = 'success' AND duration_ms > 0 AND action NOT IN ('load', 'unload', 'pull')
    GROUP BY name
""")


async def get_usage(database: Database, query: GetUsage) -> MonthsUsage:
    year, month = map(int, (query.month or f"{datetime.now(UTC):%Y-%m}").split("-"))
    day, start = col(UsageRow.day), date(max(year, 1), month, 1)
    end = func.make_date(start.year + month // 12, month % 12 + 1, 1)
    seconds = (func.sum(UsageRow.gpu_ms) / 1000).label("gpu_seconds")
    sums = select(seconds, *(func.sum(getattr(UsageRow, name)).label(name) for name in _COUNTS))
    sums = sums.where(day >= start, day < end).limit(_MOST_ITEMS)
    if not query.all_clients:
        sums = sums.where(col(UsageRow.client) == query.client)

    async def by(*columns: Any, order: Any = seconds.desc()) -> list[RowMapping]:  # noqa: B008
        statement = sums.add_columns(*columns).group_by(*columns).order_by(order, *columns)
        return [*(await connection.execute(statement)).mappings()]

    async with database.transaction() as connection:
        callers = await by(UsageRow.client, UsageRow.caller)
        found = {
            "by_caller": [{**row, "caller": row["caller"] or None} for row in callers],
            "usage_by_model": await by(UsageRow.model),
            "usage_by_day": await by(day, order=day),
        }
    return MonthsUsage.model_validate(found)


async def list_speeds(database: Database, query: ListSpeeds) -> Page[ModelSpeed]:
    async with database.transaction() as connection:
        rows = await connection.execute(_SPEEDS, {"models": [*map(storable, query.models)]})
    return Page[ModelSpeed](items=tuple(ModelSpeed(**row) for row in rows.mappings()))
