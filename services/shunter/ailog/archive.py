"""The archive as a whole: what it holds of a scope, erasing that, and rebuilding from it."""

from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import delete, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlmodel import col

from shunter.bus.log import Entry, Log
from shunter.stores.database import Database
from shunter_schemas import Envelope

from .rows import Write, writes_for
from .tables import ApprovalRow, AttemptRow, EventRow, TaskRow
from .writer import locked_transaction, store

_SCOPE = (col(EventRow.client), col(EventRow.scope))
_DERIVED: dict[Any, tuple[Any, Any]] = {
    TaskRow: (TaskRow.client, TaskRow.id),
    ApprovalRow: (ApprovalRow.client, ApprovalRow.task),
    AttemptRow: (AttemptRow.client, AttemptRow.task),
}


class Archive:
    def __init__(self, log: Log, database: Database) -> None:
        self._log = log
        self._database = database

    async def times(self, client: str, scope: str) -> dict[int, datetime]:
        """When each of the scope's archived events happened, by its sequence."""
        rows = select(col(EventRow.seq), col(EventRow.time)).filter_by(client=client, scope=scope)
        async with self._database.transaction() as connection:
            return {row.seq: row.time for row in await connection.execute(rows)}

    async def add(self, entries: Sequence[Entry]) -> None:
        if entries:
            bodies = [(entry.seq, (await self._log.body(entry)).decode()) for entry in entries]
            async with locked_transaction(self._database) as connection:
                await store(connection, _writes(bodies))

    async def erase(self, client: str, scope: str) -> None:
        async with locked_transaction(self._database) as connection:
            await _clear(connection, [(client, scope)], {EventRow: _SCOPE, **_DERIVED})


async def rebuild(database: Database, batch: int = 50) -> AsyncIterator[int]:
    """Write the task index and the AI log anew, `batch` scopes at a time, while tasks go on.

    Yields how many events each step has read.
    """
    last = ("", "")
    while True:
        some = select(*_SCOPE).distinct().where(tuple_(*_SCOPE) > last).order_by(*_SCOPE)
        async with locked_transaction(database) as connection:
            scopes = [(c, s) for c, s in await connection.execute(some.limit(batch))]
            if not scopes:
                return
            events = select(col(EventRow.seq), col(EventRow.event)).where(
                tuple_(*_SCOPE).in_(scopes)
            )
            bodies = [(seq, body) for seq, body in await connection.execute(events)]
            await _clear(connection, scopes, _DERIVED)
            await store(connection, [w for w in _writes(bodies) if w.table is not EventRow])
        last = scopes[-1]
        yield len(bodies)


def _writes(bodies: Iterable[tuple[int, str]]) -> list[Write]:
    return [
        write
        for seq, body in bodies
        for write in writes_for(seq, Envelope.model_validate_json(body), body)
    ]


async def _clear(
    connection: AsyncConnection, scopes: list[tuple[str, str]], tables: dict[Any, tuple[Any, Any]]
) -> None:
    for table, key in tables.items():
        await connection.execute(delete(table).where(tuple_(*key).in_(scopes)))
