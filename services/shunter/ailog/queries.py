"""Answers queries on the task index and the AI log."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, Select, case, func, select
from sqlmodel import col

from shunter.runtime.database import Database
from shunter_schemas import AiLogItem, ListAiLog, ListTasks, Page, TaskView

from .tables import AttemptRow, TaskRow


async def list_tasks(database: Database, query: ListTasks) -> Page[TaskView]:
    cost = col(AttemptRow.cost_usd)
    total = (
        select(case((func.count() == func.count(cost), func.coalesce(func.sum(cost), 0))))
        .where(col(AttemptRow.client) == TaskRow.client, col(AttemptRow.task) == TaskRow.id)
        .where(col(AttemptRow.status) != "pending")
        .scalar_subquery()
    )
    state = func.coalesce(TaskRow.state, "queued")
    statement = select(TaskRow, total.label("cost_usd")).filter_by(
        **query.model_dump(include={"client", "project", "conversation"}, exclude_none=True)
    )
    if query.state:
        statement = statement.where(state == query.state)
    rows, cursor = await _page(database, statement, col(TaskRow.seq), query, newest_first=True)
    views = (
        {**row, "state": row["state"] or "queued", "metadata": row["task_metadata"]} for row in rows
    )
    return Page[TaskView](items=tuple(map(TaskView.model_validate, views)), next=cursor)


async def list_ai_log(database: Database, query: ListAiLog) -> Page[AiLogItem]:
    filters = {"client", "id", "task", "status", "action", "model"}
    statement = select(AttemptRow).filter_by(**query.model_dump(include=filters, exclude_none=True))
    rows, cursor = await _page(
        database, statement, col(AttemptRow.id), query, newest_first=query.task is None
    )
    return Page[AiLogItem](items=tuple(AiLogItem(**row) for row in rows), next=cursor)


async def _page(
    database: Database,
    statement: Select[*tuple[Any, ...]],
    key: Any,
    query: ListTasks | ListAiLog,
    *,
    newest_first: bool,
) -> tuple[Sequence[RowMapping], str | None]:
    # A row without its key has only the second of its events so far.
    statement = statement.where(key.is_not(None)).order_by(key.desc() if newest_first else key)
    if query.cursor:
        last = int(query.cursor)
        statement = statement.where(key < last if newest_first else key > last)
    async with database.transaction() as connection:
        rows = (await connection.execute(statement.limit(query.limit + 1))).mappings().all()
    page = rows[: query.limit]
    return page, str(page[-1][key.name]) if len(rows) > len(page) else None
