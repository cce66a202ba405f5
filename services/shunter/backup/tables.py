"""The workers' tables, as CSV. Migrations only add, so a later release can load them too."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from shunter.ailog import tables as ailog
from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.executor.memory import store as memory
from shunter.llm.money import table as ledger
from shunter.stores.database import Database

_TABLES = ("events", "tasks", "approvals", "ai_log", "ledger", "memories")
_COLUMNS = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
"""
_NEXT_MEMORY = "SELECT setval(pg_get_serial_sequence('memories', 'id'), max(id)) FROM memories"


async def save(config: Config, folder: Path) -> dict[str, list[str]]:
    """The columns of each table that there is."""
    saved = {}
    async with _connected(config) as database, database.transaction(isolation="repeatable_read"):
        for table in _TABLES:
            if columns := await _columns(database, table):
                file = folder / f"{table}.csv"
                await database.copy_from_table(table, columns=columns, output=file, format="csv")
                saved[table] = columns
    return saved


async def load(config: Config, folder: Path, saved: dict[str, list[str]]) -> None:
    async with _connected(config) as database:
        for owner in (ailog, ledger, memory):
            tables = Database(str(config.postgres_url), owner.MIGRATIONS)
            await tables.available()
            await tables.close()
        async with database.transaction():
            for table, columns in saved.items():
                if table not in _TABLES or not {*columns} <= {*await _columns(database, table)}:
                    raise SetupError("The backup is from a newer release. Restore it with that.")
                if await database.fetchval(f"SELECT EXISTS (SELECT FROM {table})"):
                    raise SetupError(f'The table "{table}" has rows. Use an empty database.')
                file = folder / f"{table}.csv"
                await database.copy_to_table(table, columns=columns, source=file, format="csv")
            await database.execute(_NEXT_MEMORY)


async def _columns(database: asyncpg.Connection, table: str) -> list[str]:
    return [name for (name,) in await database.fetch(_COLUMNS, table)]


@asynccontextmanager
async def _connected(config: Config) -> AsyncIterator[asyncpg.Connection]:
    try:
        database = await asyncpg.connect(config.postgres_url)
    except (OSError, asyncpg.PostgresError) as error:
        raise SetupError(f"Can't reach PostgreSQL: {error}. Check postgres_url.") from None
    try:
        yield database
    finally:
        await database.close()
