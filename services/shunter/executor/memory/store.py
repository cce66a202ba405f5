"""The memories' table, searched by PostgreSQL's full text. Only the executor reads or writes it."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Computed,
    DateTime,
    Executable,
    Identity,
    Index,
    MetaData,
    Table,
    Text,
    and_,
    bindparam,
    cast,
    delete,
    func,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import TSQUERY, TSVECTOR, insert

from shunter.base.text import storable
from shunter.stores.database import Database
from shunter_schemas import DeleteMemoriesOf, DeleteMemory, ListMemories, Memory, MemoryKind, Page

from ..tools.base import Caller

MIGRATIONS = Path(__file__).with_name("migrations")
MEMORIES = Table(
    "memories",
    MetaData(),
    Column("id", BigInteger, Identity(), primary_key=True),
    Column("client", Text, nullable=False),
    Column("project", Text),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("task", Text, nullable=False),
    # Of the client, the project and the text, so that remembering twice stores one row.
    Column("digest", Text, nullable=False, unique=True),
    Column("time", DateTime(timezone=True), nullable=False),
    Column("words", TSVECTOR, Computed("to_tsvector('english', text)", persisted=True)),
    Index("memories_newest", "client", "id"),
    Index("memories_words", "words", postgresql_using="gin"),
)

_ROW = MEMORIES.c
_SHOWN = [_ROW[name] for name in Memory.model_fields]
_LONGEST_QUERY = 2000


class Memories:
    """Every method raises Unavailable while PostgreSQL is down."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, caller: Caller, project: str | None, kind: MemoryKind, text: str) -> Memory:
        digest = hashlib.sha256(f"{caller.client}/{project or ''}/{text}".encode()).hexdigest()
        row = {"client": caller.client, "project": project, "kind": kind, "task": caller.task}
        statement = (
            insert(MEMORIES)
            .values(**row, text=storable(text), digest=digest, time=func.now())
            .on_conflict_do_update(index_elements=["digest"], set_={"kind": kind})
        )
        return (await self._fetch(statement.returning(*_SHOWN)))[0]

    async def recall(
        self, caller: Caller, query: str, limit: int, *, all_preferences: bool = False
    ) -> list[Memory]:
        """The best matches first. With `all_preferences`, each kind has the limit to itself."""
        values = {"client": caller.client, "project": caller.project, "limit": limit}
        return await self._fetch(_recall(all_preferences), **values, query=_searchable(query))

    async def newest(self, caller: Caller, limit: int) -> list[Memory]:
        statement = select(*_SHOWN).where(_known_to(caller.client, caller.project))
        return await self._fetch(statement.order_by(_ROW.id.desc()).limit(limit))

    async def page(self, query: ListMemories) -> Page[Memory]:
        statement = select(*_SHOWN).where(_ROW.client == query.client)
        if query.project:
            statement = statement.where(_known_to(query.client, query.project))
        if query.query:
            statement = statement.where(
                _ROW.words.bool_op("@@")(_any_word_of(_searchable(query.query)))
            )
        if query.cursor:
            statement = statement.where(_ROW.id < int(query.cursor))
        found = await self._fetch(statement.order_by(_ROW.id.desc()).limit(query.limit + 1))
        more = str(found[-2].id) if len(found) > query.limit else None
        return Page[Memory](items=tuple(found[: query.limit]), next=more)

    async def forget(self, command: DeleteMemory) -> Page[Memory]:
        statement = delete(MEMORIES).filter_by(client=command.client, id=command.id)
        return Page[Memory](items=tuple(await self._fetch(statement.returning(*_SHOWN))))

    async def forget_task(self, command: DeleteMemoriesOf) -> Page[Memory]:
        statement = delete(MEMORIES).filter_by(client=command.client, task=command.task)
        return Page[Memory](items=tuple(await self._fetch(statement.returning(*_SHOWN))))

    async def forget_client(self, client: str) -> None:
        async with self._database.transaction() as connection:
            await connection.execute(delete(MEMORIES).filter_by(client=client))

    async def _fetch(self, statement: Executable, **values: object) -> list[Memory]:
        async with self._database.transaction(single=True) as connection:
            rows = await connection.execute(statement, values)
            return [Memory(**row) for row in rows.mappings()]


@cache
def _recall(all_preferences: bool) -> Executable:
    """Built once, as every goal runs it."""
    words = _any_word_of(bindparam("query", type_=Text))
    matches = _ROW.words.bool_op("@@")(words)
    place = func.row_number().over(
        partition_by=_ROW.kind if all_preferences else None,
        order_by=(func.ts_rank(_ROW.words, words).desc(), _ROW.id.desc()),
    )
    found = (
        select(*_SHOWN, place.label("place"))
        .where(
            _known_to(bindparam("client"), bindparam("project")),
            or_(matches, _ROW.kind == "preference") if all_preferences else matches,
        )
        .subquery()
    )
    return select(found).where(found.c.place <= bindparam("limit")).order_by("place")


def _searchable(text: str) -> str:
    """The text to search for, with each word that is not ASCII in all of its cases.

    In the C locale, PostgreSQL knows only the cases of ASCII.
    """
    text = storable(text[:_LONGEST_QUERY])
    if text.isascii():
        return text
    others = (word for word in text.split() if not word.isascii())
    return " ".join([text, *(f"{word.lower()} {word.title()} {word.upper()}" for word in others)])


def _known_to(client: object, project: object) -> ColumnElement[bool]:
    return and_(_ROW.client == client, or_(_ROW.project.is_(None), _ROW.project == project))


def _any_word_of(text: object) -> ColumnElement[Any]:
    """PostgreSQL's own parsers want every word, which a goal's whole title would never meet."""
    every_word = func.plainto_tsquery("english", text)
    return cast(func.replace(cast(every_word, Text), "' & '", "' | '"), TSQUERY)
