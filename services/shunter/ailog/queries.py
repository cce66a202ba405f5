"""Answers queries on the task index, the AI log and the archive."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, RowMapping, Select, case, func, select, text
from sqlmodel import col

from shunter.base.text import storable
from shunter.engine.forks import PREFIX
from shunter.stores.database import Database
from shunter_schemas import (
    AiLogItem,
    ArchivedEvent,
    Attribution,
    CallerUsage,
    Copy,
    DeadLetter,
    DeadLetterView,
    Envelope,
    GetUsage,
    ListAiLog,
    ListCopies,
    ListDeadLetters,
    ListTasks,
    Page,
    Paged,
    ReadArchive,
    TaskSubmitted,
    TaskView,
)

from .tables import IS_DEAD_LETTER, ApprovalRow, AttemptRow, EventRow, TaskRow

_MOST_CALLERS = 100


async def list_tasks(database: Database, query: ListTasks) -> Page[TaskView]:
    cost = col(AttemptRow.cost_usd)
    total = (
        select(case((func.count() == func.count(cost), func.coalesce(func.sum(cost), 0))))
        .where(col(AttemptRow.client) == TaskRow.client, col(AttemptRow.task) == TaskRow.id)
        .where(col(AttemptRow.status) != "pending")
        .scalar_subquery()
    )
    asks = (
        select(func.json_object_agg(ApprovalRow.id, ApprovalRow.description, type_=JSON))
        .where(col(ApprovalRow.client) == TaskRow.client, col(ApprovalRow.task) == TaskRow.id)
        .where(col(ApprovalRow.decided).is_(None), col(TaskRow.closed_at).is_(None))
        .scalar_subquery()
    )
    state = case(
        (asks.is_not(None), "waiting_approval"), else_=func.coalesce(TaskRow.state, "queued")
    )
    statement = select(TaskRow, total.label("cost_usd"), asks.label("asks")).filter_by(
        **query.model_dump(include={"client", "project", "conversation"}, exclude_none=True)
    )
    if query.state:
        statement = statement.where(state == query.state)
    searched = func.concat_ws(" ", TaskRow.id, TaskRow.text, TaskRow.answer, TaskRow.error)
    for word in storable(query.query or "").split():
        statement = statement.where(searched.icontains(word, autoescape=True))
    rows, cursor = await _page(database, statement, col(TaskRow.seq), query, newest_first=True)
    return Page[TaskView](items=tuple(map(_view, rows)), next=cursor)


def _view(row: RowMapping) -> TaskView:
    known = {name: value for name, value in row.items() if value is not None or name == "cost_usd"}
    view = TaskView(**known, metadata=row["task_metadata"])
    return view.waiting(view.asks, {})


async def list_ai_log(database: Database, query: ListAiLog) -> Page[AiLogItem]:
    filters = {"id", "task", "status", "action", "model", *Attribution.model_fields}
    filters |= set() if query.all_clients else {"client"}
    statement = select(AttemptRow).filter_by(**query.model_dump(include=filters, exclude_none=True))
    rows, cursor = await _page(
        database, statement, col(AttemptRow.id), query, newest_first=query.task is None
    )
    return Page[AiLogItem](items=tuple(AiLogItem(**row) for row in rows), next=cursor)


async def get_usage(database: Database, query: GetUsage) -> Page[CallerUsage]:
    year, month = map(int, (query.month or f"{datetime.now(UTC):%Y-%m}").split("-"))
    start = func.make_timestamptz(max(year, 1), month, 1, 0, 0, 0, "UTC")
    end = func.make_timestamptz(max(year, 1) + month // 12, month % 12 + 1, 1, 0, 0, 0, "UTC")
    row = AttemptRow
    seconds = func.coalesce(func.sum(row.duration_ms).filter(col(row.local).is_(True)), 0) / 1000
    sums = (
        func.coalesce(func.sum(getattr(row, name)), 0).label(name)
        for name in ("prompt_tokens", "completion_tokens", "cost_usd")
    )
    who = (col(row.client), col(row.caller))
    statement = (
        select(*who, func.count().label("calls"), seconds.label("gpu_seconds"), *sums)
        .where(col(row.time) >= start, col(row.time) < end)
        .filter_by(**{} if query.all_clients else {"client": query.client})
        .group_by(*who)
        .order_by(seconds.desc(), *who)
        .limit(_MOST_CALLERS)
    )
    async with database.transaction() as connection:
        rows = (await connection.execute(statement)).mappings()
    return Page[CallerUsage](items=tuple(CallerUsage(**each) for each in rows))


async def read_archive(database: Database, query: ReadArchive) -> Page[ArchivedEvent]:
    statement = select(EventRow).filter_by(client=query.client, scope=query.task)
    rows, cursor = await _page(database, statement, col(EventRow.seq), query, newest_first=False)
    return Page[ArchivedEvent](items=tuple(ArchivedEvent(**row) for row in rows), next=cursor)


async def list_copies(database: Database, query: ListCopies) -> Page[Copy]:
    own = select(TaskRow).filter_by(client=query.client, id=query.task).subquery()
    later = select(col(TaskRow.id)).where(
        col(TaskRow.client) == query.client,
        col(TaskRow.conversation) == own.c.conversation,
        col(TaskRow.seq) > own.c.seq,
    )
    firsts = select(col(EventRow.event)).filter_by(client=query.client, type=TaskSubmitted.type)
    async with database.transaction() as connection:
        turns = (await connection.scalars(later.order_by(col(TaskRow.seq)))).all()
        of_forks = firsts.where(col(EventRow.scope).startswith(PREFIX)).order_by(col(EventRow.seq))
        submissions = (await connection.scalars(of_forks)).all()
    holders, forks = {query.task, *turns}, []
    for envelope in map(Envelope.model_validate_json, submissions):
        if (fork := getattr(envelope.data, "fork", None)) and fork.task in holders:
            holders.add(envelope.subject)
            forks.append(Copy(kind="fork", name=envelope.subject))
    return Page[Copy](items=(*forks, *(Copy(kind="later_turn", name=id) for id in turns)))


async def list_dead_letters(database: Database, query: ListDeadLetters) -> Page[DeadLetterView]:
    statement = select(EventRow).filter_by(client=query.client).where(text(IS_DEAD_LETTER))
    if query.id is not None:
        statement = statement.filter_by(seq=query.id)
    rows, cursor = await _page(database, statement, col(EventRow.seq), query, newest_first=True)
    return Page[DeadLetterView](items=tuple(map(_dead_letter, rows)), next=cursor)


def _dead_letter(row: RowMapping) -> DeadLetterView:
    letter = Envelope.model_validate_json(row["event"]).data
    assert isinstance(letter, DeadLetter)
    task = None if row["scope"].startswith("_") else row["scope"]
    return DeadLetterView(id=row["seq"], time=row["time"], task=task, letter=letter)


async def _page(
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
        rows = (await connection.execute(statement.limit(query.limit + 1))).mappings().all()
    page = rows[: query.limit]
    return page, str(page[-1][key.name]) if len(rows) > len(page) else None
