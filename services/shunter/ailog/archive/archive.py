"""The archive: what it holds of a scope, erasing that, and rebuilding from it."""

from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

from sqlalchemy import Select, any_, bindparam, delete, exists, select, text, tuple_, update
from sqlalchemy.dialects.postgresql import array
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlmodel import col

from shunter.bus import subjects
from shunter.bus.continuations import Continuations, may_continue
from shunter.bus.log import Entry, Log
from shunter.bus.milestones import CLOSING
from shunter.stores.database import Database
from shunter_schemas import ArchivedEvent, Envelope, LlmRequested, Model

from ..tables import (
    HAS_TEXT,
    ApprovalRow,
    AttemptRow,
    DeadLetterRow,
    LoggedScopeRow,
    MissedRow,
    PartRow,
    ScopeRow,
    TaskRow,
)
from .packing import PackedEvent, Packer, decompress, unpack
from .rows import Write, writes_for
from .storing import locked_transaction, store

Scope: TypeAlias = tuple[str, str]
"""A client, and the name of one of its scopes."""

_KEYS: dict[Any, Any] = {
    table: tuple_(col(table.client), col(name))
    for table, name in (
        (ScopeRow, ScopeRow.scope),
        (LoggedScopeRow, LoggedScopeRow.scope),
        (MissedRow, MissedRow.scope),
        (DeadLetterRow, DeadLetterRow.scope),
        (TaskRow, TaskRow.id),
        (ApprovalRow, ApprovalRow.task),
        (AttemptRow, AttemptRow.task),
    )
}
_PARTS = col(PartRow.hash) == any_(bindparam("hashes"))


class Logged(NamedTuple):
    """A scope that is both in the archive and in the log."""

    time: datetime
    client: str
    scope: str
    last_seq: int


class _Timed(Model):
    time: datetime


async def writes_to_archive(log: Log, entries: Sequence[Entry]) -> list[Write]:
    """The rows that archive one scope's entries. A chat stays as short as the log has it."""
    if not entries:
        return []
    client, scope, _ = subjects.LaneId.of(entries[0].subject)
    packer = Packer(client)
    for entry in entries:
        lane, body = subjects.LaneId.of(entry.subject).name, await log.stored(entry)
        packer.add(entry.seq, lane, subjects.type_of(entry.subject), body)
    time, outside = _Timed.model_validate_json(body).time, scope.startswith(subjects.CALL_PREFIX)
    logged = {"client": client, "scope": scope, "outside": outside, "time": time}
    seqs = {"first_seq": entries[0].seq, "last_seq": entries[-1].seq}
    return [
        Write(LoggedScopeRow, logged),
        Write(ScopeRow, {**logged, **seqs, "parts": [*packer.parts], "events": packer.packed()}),
        *(Write(PartRow, {"hash": hash, "data": data}) for hash, data in packer.parts.items()),
    ]


async def read(
    connection: AsyncConnection,
    scope: Scope,
    wanted: Callable[[PackedEvent], bool] = lambda _: True,
    most: int | None = None,
) -> list[ArchivedEvent]:
    """The first `most` of a scope's events that are `wanted`, each with its whole chat."""
    packed = await connection.scalar(select(col(ScopeRow.events)).where(_KEYS[ScopeRow] == scope))
    if not packed:
        return []
    every = list(unpack(packed))
    events = list(islice(filter(wanted, every), most))
    needed = {event.seq: event for event in events}
    if any(may_continue(b"".join(event.pieces), event.type) for event in events):
        earlier = (event for event in every if event.seq < events[-1].seq)
        needed |= {event.seq: event for event in earlier if event.type == LlmRequested.type}
    hashes = {hash for event in needed.values() for hash in event.hashes}
    parts = await _read_parts(connection, hashes)
    if len(parts) < len(hashes):
        return []  # The scope has been erased meanwhile.

    async def event_at(_: Scope, seq: int) -> Envelope:
        return Envelope.model_validate_json(needed[seq].body(parts))

    continuations, whole = Continuations(event_at), []
    for event in events:
        body = await continuations.whole_body(event.body(parts), event.type, event.seq)
        whole.append(ArchivedEvent(seq=event.seq, type=event.type, event=body.decode()))
    return whole


async def _read_parts(connection: AsyncConnection, hashes: set[UUID]) -> dict[UUID, bytes]:
    if not hashes:
        return {}
    rows = await connection.execute(select(PartRow).where(_PARTS), {"hashes": list(hashes)})
    return {row.hash: decompress(row.data) for row in rows}


class Archive:
    def __init__(self, log: Log, database: Database) -> None:
        self._log = log
        self._database = database

    async def add(self, entries: Sequence[Entry]) -> None:
        writes = await writes_to_archive(self._log, entries)
        async with locked_transaction(self._database) as connection:
            await store(connection, writes)

    async def has(self, scope: Scope) -> bool:
        async with self._database.transaction() as connection:
            return bool(await connection.scalar(select(exists().where(_KEYS[ScopeRow] == scope))))

    async def logged(
        self, before: datetime, after: Logged | None, most: int, *, outside: bool
    ) -> list[Logged]:
        """The oldest first."""
        row = LoggedScopeRow
        order = (col(row.time), col(row.client), col(row.scope))
        statement = (
            select(*order, col(ScopeRow.last_seq))
            .join(ScopeRow, _KEYS[ScopeRow] == _KEYS[row])
            .where(col(row.outside) == outside, col(row.time) <= before)
        )
        if after:
            statement = statement.where(col(row.time) >= after.time, tuple_(*order) > after[:3])
        async with self._database.transaction() as connection:
            return [
                Logged(*r) for r in await connection.execute(statement.order_by(*order).limit(most))
            ]

    async def note_purged(self, scopes: Sequence[Scope]) -> None:
        async with locked_transaction(self._database) as connection:
            await connection.execute(
                delete(LoggedScopeRow).where(_KEYS[LoggedScopeRow].in_(scopes))
            )

    async def erase(self, scope: Scope) -> None:
        async with locked_transaction(self._database) as connection:
            await _erase(connection, [scope])

    async def erase_client(self, client: str, batch: int = 500) -> None:
        for table, key in _KEYS.items():  # A scope may have rows in any one of them.
            some = select(*key.clauses).where(col(table.client) == client).distinct().limit(batch)
            while True:
                async with locked_transaction(self._database) as connection:
                    if not (scopes := [(c, s) for c, s in await connection.execute(some)]):
                        break
                    await _erase(connection, scopes)

    async def expire(self, before: datetime, most: int, *, outside: bool) -> int:
        """Erase old scopes that have left the log, and say how many."""
        async with locked_transaction(self._database) as connection:
            old = _old(before, outside=outside).limit(most)
            if scopes := [(c, s) for c, s in await connection.execute(old)]:
                await _erase(connection, scopes)
        return len(scopes)

    async def drop_text_of_calls(self, before: datetime, most: int) -> int:
        """Leave only their figures in the AI log, and say of how many."""
        async with locked_transaction(self._database) as connection:
            old = _old(before, outside=True).where(text(HAS_TEXT)).limit(most)
            if scopes := [(c, s) for c, s in await connection.execute(old)]:
                await _drop_text(connection, scopes)
        return len(scopes)


def _old(before: datetime, *, outside: bool) -> Select[str, str]:
    """The scopes that have left the log, and whose last event is no later than this."""
    return (
        select(col(ScopeRow.client), col(ScopeRow.scope))
        .where(col(ScopeRow.outside) == outside, col(ScopeRow.time) <= before)
        .where(~exists().where(_KEYS[LoggedScopeRow] == _KEYS[ScopeRow]))
        .order_by(col(ScopeRow.time))
    )


async def _erase(connection: AsyncConnection, scopes: list[Scope]) -> None:
    hashes = await _parts_of(connection, scopes)
    for table, key in _KEYS.items():
        await connection.execute(delete(table).where(key.in_(scopes)))
    await _delete_unused(connection, hashes)


async def _drop_text(connection: AsyncConnection, scopes: list[Scope]) -> None:
    hashes = await _parts_of(connection, scopes)
    for statement, table in (
        (update(ScopeRow).values(events=b"", parts=[]), ScopeRow),
        (update(AttemptRow).values(error=None).where(col(AttemptRow.error) != ""), AttemptRow),
        (delete(DeadLetterRow), DeadLetterRow),
    ):
        await connection.execute(statement.where(_KEYS[table].in_(scopes)))
    await _delete_unused(connection, hashes)


async def _parts_of(connection: AsyncConnection, scopes: list[Scope]) -> list[UUID]:
    used = await connection.scalars(select(col(ScopeRow.parts)).where(_KEYS[ScopeRow].in_(scopes)))
    return [*{hash for some in used for hash in some}]


async def _delete_unused(connection: AsyncConnection, hashes: list[UUID]) -> None:
    in_use = exists().where(col(ScopeRow.parts).contains(array([col(PartRow.hash)])))
    await connection.execute(delete(PartRow).where(_PARTS, ~in_use), {"hashes": hashes})


async def rebuild(database: Database, batch: int = 50) -> AsyncIterator[int]:
    """Write the task index and the AI log anew, `batch` scopes at a time, while tasks go on.

    Yields how many events each step has read.
    """
    last, key = ("", ""), (col(ScopeRow.client), col(ScopeRow.scope))
    while True:
        some, count = select(*key).where(_KEYS[ScopeRow] > last).order_by(*key).limit(batch), 0
        async with locked_transaction(database) as connection:
            if not (scopes := [(c, s) for c, s in await connection.execute(some)]):
                return
            for scope in scopes:
                count += len(events := await read(connection, scope))
                if any(event.type in CLOSING for event in events):  # Else the log may have more.
                    await connection.execute(delete(TaskRow).where(_KEYS[TaskRow] == scope))
                parsed = ((e.seq, Envelope.model_validate_json(e.event)) for e in events)
                await store(connection, [w for e in parsed for w in writes_for(*e)], again=True)
        last = scopes[-1]
        yield count
