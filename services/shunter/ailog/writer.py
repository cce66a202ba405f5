"""Writes events to the tables in batches. A message is acknowledged once its batch is committed."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from sqlalchemy import func
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlmodel import SQLModel

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.engine.consumer import Queue
from shunter.engine.handler import Delivery, Handler, RetryLater
from shunter.engine.journal import require_known
from shunter.stores.database import Database
from shunter_schemas import Envelope, Failure, Json

from .rows import Write, archive_write, only_archived, writes_for
from .tables import EventRow

QUEUE = Queue("ailog", subjects.LOG, "shunter.log.>")

_LINGER = 0.1
_TAKE_TURN = func.pg_advisory_xact_lock(0x5348554E55).select()


class Writer(Handler):
    def __init__(self, log: Log, database: Database) -> None:
        self._log = log
        self._database = database
        self._waiting: list[tuple[list[Write], asyncio.Future[None]]] = []
        self._flusher: asyncio.Task[None] | None = None

    async def available(self) -> bool:
        return await self._database.available()

    async def handle(self, delivery: Delivery) -> None:
        if subjects.LaneId.of(delivery.subject).name == subjects.LIVE:
            return
        body, type = (await self._log.body(delivery)).decode(), subjects.type_of(delivery.subject)
        if only_archived(type):
            await self._write([archive_write(delivery.seq, body)])
            return
        envelope = Envelope.model_validate_json(body)
        await self._write([*writes_for(delivery.seq, envelope, body)])
        # Any event can be archived. One that makes rows must wait for a replica that can read it.
        require_known(envelope)

    async def give_up(self, delivery: Delivery, failure: Failure) -> None:
        """Nobody waits for a row."""

    async def _write(self, writes: list[Write]) -> None:
        self._waiting.append((writes, done := asyncio.get_running_loop().create_future()))
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        await done

    async def _flush(self) -> None:
        while self._waiting:
            await asyncio.sleep(_LINGER)
            batch, self._waiting = self._waiting, []
            await self._commit(batch)

    async def _commit(self, batch: Sequence[tuple[list[Write], asyncio.Future[None]]]) -> None:
        error: Exception | None = None
        try:
            async with locked_transaction(self._database) as connection:
                await store(connection, [write for writes, _ in batch for write in writes])
        except Unavailable:
            error = RetryLater(1)
        except Exception as fault:
            if len(batch) > 1:  # Find the event at fault, and write the rest.
                await self._commit(batch[: len(batch) // 2])
                await self._commit(batch[len(batch) // 2 :])
                return
            error = fault
        for _, done in batch:
            if not done.done():
                done.set_exception(error) if error else done.set_result(None)


@asynccontextmanager
async def locked_transaction(database: Database) -> AsyncIterator[AsyncConnection]:
    """Writers take turns, as two could lock the same rows in opposite orders."""
    async with database.transaction() as connection:
        await connection.execute(_TAKE_TURN)
        yield connection


async def store(connection: AsyncConnection, writes: list[Write]) -> None:
    alike: dict[tuple[type[SQLModel], tuple[str, ...]], list[Json]] = defaultdict(list)
    for write in writes:
        alike[write.table, tuple(write.values)].append(write.values)
    for (table, columns), rows in alike.items():
        await connection.execute(_upsert(table, columns), rows)


@cache
def _upsert(model: type[SQLModel], columns: tuple[str, ...]) -> Insert:
    table: Any = model.__table__  # type: ignore[attr-defined]
    statement = insert(table)
    if model is EventRow:
        return statement.on_conflict_do_nothing()
    new = statement.excluded
    return statement.on_conflict_do_update(
        constraint=table.primary_key,
        set_={name: new[name] for name in columns if not table.c[name].primary_key},
        # Of two events that set a task's state, the later one stands.
        where=func.coalesce(table.c.state_seq, 0) < new.state_seq
        if "state_seq" in columns
        else None,
    )
