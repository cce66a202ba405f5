"""Writes rows, and the totals and the shared parts that go with them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from sqlalchemy import any_, bindparam, func, select, text
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlmodel import SQLModel, col

from shunter.stores.database import Database
from shunter_schemas import Json

from ..tables import AttemptRow, DeadLetterRow, LoggedScopeRow, PartRow, ScopeRow
from .packing import compress
from .rows import Write

_TAKE_TURN = func.pg_advisory_xact_lock(0x5348554E55).select()
_KNOWN_PARTS = select(col(PartRow.hash)).where(col(PartRow.hash) == any_(bindparam("hashes")))
_MARK_COUNTED = """
    UPDATE ai_log SET counted = true
    FROM unnest(CAST(:clients AS text[]), CAST(:tasks AS text[])) AS written (owner, scope)
    WHERE (client, task) = (owner, scope)
        AND counted IS NULL AND id IS NOT NULL AND status <> 'pending'
    RETURNING ai_log.*
"""
_ADD_TO_TOTALS = f"""
    WITH ended AS ({_MARK_COUNTED})
    INSERT INTO usage AS total
    SELECT CAST(time AT TIME ZONE 'UTC' AS date), client, coalesce(caller, ''), model, count(*),
        coalesce(sum(prompt_tokens), 0), coalesce(sum(completion_tokens), 0),
        coalesce(sum(duration_ms) FILTER (WHERE local), 0), coalesce(sum(cost_usd), 0)
    FROM ended GROUP BY 1, 2, 3, 4
    ON CONFLICT (day, client, caller, model) DO UPDATE SET
        calls = total.calls + excluded.calls,
        prompt_tokens = total.prompt_tokens + excluded.prompt_tokens,
        completion_tokens = total.completion_tokens + excluded.completion_tokens,
        gpu_ms = total.gpu_ms + excluded.gpu_ms,
        cost_usd = total.cost_usd + excluded.cost_usd
"""


@asynccontextmanager
async def locked_transaction(database: Database) -> AsyncIterator[AsyncConnection]:
    """Writers take turns, as two could lock the same rows in opposite orders."""
    async with database.transaction() as connection:
        await connection.execute(_TAKE_TURN)
        yield connection


async def store(
    connection: AsyncConnection, writes: Sequence[Write], *, again: bool = False
) -> None:
    """With `again`, the totals have these attempts already."""
    parts = {w.values["hash"]: w.values["data"] for w in writes if w.table is PartRow}
    known = set(await connection.scalars(_KNOWN_PARTS, {"hashes": [*parts]})) if parts else set()
    new = (Write(PartRow, {"hash": h, "data": compress(parts[h])}) for h in parts.keys() - known)
    alike: dict[tuple[type[SQLModel], tuple[str, ...]], list[Json]] = defaultdict(list)
    for write in (*new, *_joined(w for w in writes if w.table is not PartRow)):
        alike[write.table, tuple(write.values)].append(write.values)
    for (table, columns), rows in alike.items():
        await connection.execute(_upsert(table, columns), rows)
    if tasks := {(w.values["client"], w.values["task"]) for w in writes if w.table is AttemptRow}:
        await connection.execute(text(_MARK_COUNTED if again else _ADD_TO_TOTALS), _arrays(tasks))


def _joined(writes: Iterable[Write]) -> Iterable[Write]:
    """An attempt's start and its end are one write, if they come together."""
    attempts: dict[tuple[Any, ...], Json] = defaultdict(dict)
    for write in writes:
        if write.table is AttemptRow:
            key = tuple(write.values[name] for name in ("client", "task", "call", "attempt"))
            attempts[key] |= write.values
        else:
            yield write
    yield from (Write(AttemptRow, values) for values in attempts.values())


def _arrays(tasks: Collection[tuple[str, str]]) -> Json:
    return {"clients": [client for client, _ in tasks], "tasks": [task for _, task in tasks]}


@cache
def _upsert(model: type[SQLModel], columns: tuple[str, ...]) -> Insert:
    table: Any = model.__table__  # type: ignore[attr-defined]
    statement = insert(table)
    if model in (DeadLetterRow, PartRow):
        return statement.on_conflict_do_nothing()
    old, new, only_if = table.c, statement.excluded, None
    if model is ScopeRow:  # Not with what a purge that was cut off has left of it.
        only_if = (new.first_seq <= old.first_seq) & (new.last_seq > old.last_seq)
    elif model is LoggedScopeRow:
        only_if = new.time > old.time
    elif "state_seq" in columns:  # Of two events that set a task's state, the later one stands.
        only_if = func.coalesce(old.state_seq, 0) <= new.state_seq
    return statement.on_conflict_do_update(
        constraint=table.primary_key,
        set_={name: new[name] for name in columns if not old[name].primary_key},
        where=only_if,
    )
