"""Answers queries on the task index, the archive and the dead letters."""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from sqlalchemy import (
    JSON,
    RowMapping,
    Select,
    Text,
    and_,
    case,
    func,
    literal_column,
    or_,
    select,
    text,
)
from sqlmodel import col

from shunter.base.text import storable
from shunter.stores.database import Database
from shunter_schemas import (
    ArchivedEvent,
    Copy,
    Count,
    CountTasks,
    DeadLetter,
    DeadLetterView,
    Envelope,
    ListCopies,
    ListDeadLetters,
    ListTasks,
    Page,
    ReadArchive,
    TaskView,
)

from ..archive import archive
from ..tables import (
    HAS_NOT_COMPLETED,
    IS_OPEN,
    SEARCHED,
    ApprovalRow,
    AttemptRow,
    DeadLetterRow,
    TaskRow,
)
from .paging import page_of


async def list_tasks(database: Database, query: ListTasks) -> Page[TaskView]:
    statement = _selected(query)
    rows, cursor = await page_of(database, statement, col(TaskRow.seq), query, newest_first=True)
    return Page[TaskView](items=tuple(map(_view, rows)), next=cursor)


async def count_tasks(database: Database, query: CountTasks) -> Count:
    statement = _selected(query).with_only_columns(func.count(col(TaskRow.seq)))
    async with database.transaction() as connection:
        return Count(count=await connection.scalar(statement) or 0)


def _selected(query: ListTasks | CountTasks) -> Select[*tuple[Any, ...]]:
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
    states = {query.state} if query.state else set(query.states)
    if states and states <= {"completed", "failed", "cancelled"}:
        statement = statement.where(col(TaskRow.state).in_(states))
        if "completed" not in states:
            statement = statement.where(text(HAS_NOT_COMPLETED))
    elif states:
        statement = statement.where(text(IS_OPEN), state.in_(states))
    if query.open_since:
        statement = statement.where(or_(text(IS_OPEN), col(TaskRow.closed_at) >= query.open_since))
    if query.ids is not None:
        statement = statement.where(col(TaskRow.id).in_(query.ids))
    if query.since:
        statement = statement.where(col(TaskRow.submitted_at) >= query.since)
    if query.before:
        statement = statement.where(col(TaskRow.submitted_at) < query.before)
    if words := storable(query.query or "").split():
        searched = literal_column(SEARCHED, Text)
        found = and_(*(searched.op("~*")(_in_any_case(word)) for word in words))
        # The open tasks and the closed ones each have an index of their own.
        statement = statement.where(found, or_(text(IS_OPEN), and_(text(f"NOT {IS_OPEN}"), found)))
    return statement


def _in_any_case(word: str) -> str:
    """A regex for the word. In the C locale, PostgreSQL knows only the cases of ASCII."""

    def forms(letter: str) -> str:
        if letter.isascii():
            return re.escape(letter)
        cases = {letter, letter.lower(), letter.upper(), letter.upper().lower()}
        cases.add(f"a{letter}".lower()[1:])  # A Greek sigma differs at a word's end.
        return (
            f"(?:{'|'.join(map(re.escape, sorted(cases | {normalize('NFD', c) for c in cases})))})"
        )

    return "".join(map(forms, normalize("NFC", word)))


def _view(row: RowMapping) -> TaskView:
    known = {name: value for name, value in row.items() if value is not None or name == "cost_usd"}
    view = TaskView(**known, metadata=row["task_metadata"])
    return view.waiting(view.asks, {})


async def read_archive(database: Database, query: ReadArchive) -> Page[ArchivedEvent]:
    after, scope = int(query.cursor or 0), (query.client, query.task)
    async with database.transaction() as connection:
        events = await archive.read(connection, scope, lambda e: e.seq > after, query.limit + 1)
    page = events[: query.limit]
    cursor = str(page[-1].seq) if len(events) > len(page) else None
    return Page[ArchivedEvent](items=tuple(page), next=cursor)


async def list_copies(database: Database, query: ListCopies) -> Page[Copy]:
    own = select(TaskRow).filter_by(client=query.client, id=query.task).subquery()
    later = select(col(TaskRow.id)).where(
        col(TaskRow.client) == query.client,
        col(TaskRow.conversation) == own.c.conversation,
        col(TaskRow.seq) > own.c.seq,
    )
    forks: list[str] = []
    async with database.transaction() as connection:
        turns = (await connection.scalars(later.order_by(col(TaskRow.seq)))).all()
        holders: Sequence[str] = [query.task, *turns]
        while holders:
            of_these = col(TaskRow.fork_of).in_(holders), col(TaskRow.client) == query.client
            found = select(col(TaskRow.id)).where(*of_these).order_by(col(TaskRow.seq))
            forks += (holders := (await connection.scalars(found)).all())
    copies = [Copy(kind="fork", name=id) for id in forks]
    return Page[Copy](items=(*copies, *(Copy(kind="later_turn", name=id) for id in turns)))


async def list_dead_letters(database: Database, query: ListDeadLetters) -> Page[DeadLetterView]:
    statement = select(DeadLetterRow).filter_by(client=query.client)
    if query.id is not None:
        statement = statement.filter_by(seq=query.id)
    rows, cursor = await page_of(
        database, statement, col(DeadLetterRow.seq), query, newest_first=True
    )
    return Page[DeadLetterView](items=tuple(map(_dead_letter, rows)), next=cursor)


def _dead_letter(row: RowMapping) -> DeadLetterView:
    letter = Envelope.model_validate_json(row["event"]).data
    assert isinstance(letter, DeadLetter)
    task = None if row["scope"].startswith("_") else row["scope"]
    return DeadLetterView(id=row["seq"], time=row["time"], task=task, letter=letter)
