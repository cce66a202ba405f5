"""The workers' tables, as CSV. Those of an earlier release are loaded, and then migrated."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from shunter.ailog import tables as ailog
from shunter.base.errors import SetupError
from shunter.config.root import Config
from shunter.executor.memory import store as memory
from shunter.llm.money import table as ledger
from shunter.stores.database import Database

FROM_THE_LOG = (
    *("events", "archive", "parts", "logged_scopes", "missed_scopes", "dead_letters"),
    *("usage", "tasks", "approvals", "ai_log"),
)
OF_THEIR_OWN = ("ledger", "memories")
_TABLES = (*FROM_THE_LOG, *OF_THEIR_OWN)
_VERSIONS = ("ailog_version", "ledger_version", "memory_version")
_LAST_WITH_EVENTS = "6"
"""The ailog's last revision that has the table `events`. Up to it, migrations only add."""
_COLUMNS = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
"""
_MAY_BE_LOGGED = """
    INSERT INTO logged_scopes (client, scope, outside, time)
    SELECT client, scope, outside, time FROM archive WHERE last_seq >= $1
    ON CONFLICT DO NOTHING
"""
_NEXT_MEMORY = "SELECT setval(pg_get_serial_sequence('memories', 'id'), max(id)) FROM memories"


async def save(
    database: asyncpg.Connection, folder: Path, tables: Sequence[str]
) -> dict[str, list[str]]:
    """Those of the tables that exist, at one instant. Gives the columns of each."""
    saved = {}
    async with database.transaction(isolation="repeatable_read"):
        for table in tables:
            if columns := await _columns(database, table):
                file = folder / f"{table}.csv"
                await database.copy_from_table(table, columns=columns, output=file, format="csv")
                saved[table] = columns
    return saved


async def check_empty(database: asyncpg.Connection) -> None:
    for table in _TABLES:
        exists = await _columns(database, table)
        if exists and await database.fetchval(f"SELECT EXISTS (SELECT FROM {table})"):
            raise SetupError(f'The table "{table}" has rows. Use an empty database.')


async def drop_all(database: asyncpg.Connection) -> None:
    await database.execute(f"DROP TABLE IF EXISTS {', '.join((*_TABLES, *_VERSIONS))}")


async def note_logged(config: Config, first_seq: int) -> None:
    """A purge that ran during the backup has noted scopes as gone that the saved log still has."""
    async with connected(config) as database:
        await database.execute(_MAY_BE_LOGGED, first_seq)


async def load(config: Config, folder: Path, saved: dict[str, list[str]]) -> None:
    async with connected(config) as database:
        if "events" in saved and await _columns(database, "archive"):
            raise SetupError("The database has been used by this release. Use an empty one.")
        await _migrate(config, ailog.MIGRATIONS, _LAST_WITH_EVENTS if "events" in saved else "head")
        for owner in (ledger, memory):
            await _migrate(config, owner.MIGRATIONS)
        async with database.transaction():
            for table, columns in saved.items():
                if table not in _TABLES or not {*columns} <= {*await _columns(database, table)}:
                    raise SetupError("The backup is from a newer release. Restore it with that.")
                file = folder / f"{table}.csv"
                await database.copy_to_table(table, columns=columns, source=file, format="csv")
            await database.execute(_NEXT_MEMORY)
        await _migrate(config, ailog.MIGRATIONS)


async def _migrate(config: Config, migrations: Path, revision: str = "head") -> None:
    tables = Database(str(config.postgres_url), migrations, revision)
    await tables.available()
    await tables.close()


async def _columns(database: asyncpg.Connection, table: str) -> list[str]:
    return [name for (name,) in await database.fetch(_COLUMNS, table)]


@asynccontextmanager
async def connected(config: Config) -> AsyncIterator[asyncpg.Connection]:
    try:
        database = await asyncpg.connect(config.postgres_url)
    except (OSError, asyncpg.PostgresError) as error:
        raise SetupError(f"Can't reach PostgreSQL: {error}. Check postgres_url.") from None
    try:
        yield database
    finally:
        await database.close()
