"""Reads one page of a table, by a key that only grows."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, Select, text

from shunter.stores.database import Database
from shunter_schemas import Paged

# The best index depends on the values, which a prepared statement would stop looking at.
_PLAN_ANEW = text("SET LOCAL plan_cache_mode = force_custom_plan")


async def page_of(
    database: Database,
    statement: Select[*tuple[Any, ...]],
    key: Any,
    query: Paged,
    *,
    newest_first: bool,
) -> tuple[Sequence[RowMapping], str | None]:
    # A row without its key has only the second of its events so far.
    statement = statement.where(key.is_not(None)).order_by(key.desc() if newest_first else key)
    if query.cursor:
        last = int(query.cursor)
        statement = statement.where(key < last if newest_first else key > last)
    async with database.transaction() as connection:
        await connection.execute(_PLAN_ANEW)
        rows = (await connection.execute(statement.limit(query.limit + 1))).mappings().all()
    page = rows[: query.limit]
    return page, str(page[-1][key.name]) if len(rows) > len(page) else None
