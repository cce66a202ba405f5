"""PostgreSQL: connecting, migrating, and telling an outage from a fault in the data."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import asyncpg
import structlog
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.util import CommandError
from sqlalchemy import Connection, NullPool, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from shunter.bus import credentials
from shunter.bus.queries import Unavailable

_MIGRATION_LOCK = 0x5348554E54  # Any number that all replicas share.
_TIMEOUT = 30
_DOWN = "PostgreSQL is down. Its records will catch up when it is back."
_REFUSING = "PostgreSQL can't be entered. The worker's log says why; check postgres_url."
# SQLSTATE classes that blame the statement: its data, a constraint, its syntax, a size limit.
_OUR_FAULT = ("22", "23", "42", "54")
# A feature that the server lacks, such as an extension; or a right that the role lacks.
_NOT_SET_UP = ("0A000", "58P01", "42501")
_FAULTS = (OSError, DBAPIError, PoolTimeout, asyncpg.PostgresError, asyncpg.InterfaceError)

logger = structlog.get_logger()


class Database:
    """One worker's tables. `migrations` is its folder of Alembic revisions."""

    def __init__(self, url: str, migrations: Path, revision: str = "head") -> None:
        self._migrate = partial(_migrate, folder=migrations, revision=revision)
        self._migrating = asyncio.Lock()
        self._patient = create_async_engine(  # A migration may rewrite a large table.
            "postgresql+asyncpg://",
            async_creator=lambda: asyncpg.connect(url, timeout=3),
            hide_parameters=True,
            poolclass=NullPool,
        )
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=lambda: asyncpg.connect(url, timeout=3, command_timeout=_TIMEOUT),
            hide_parameters=True,
            # An overflow connection is made anew for each use, and that costs more than a query.
            pool_size=8,
            max_overflow=0,
        )
        self._autocommit = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._up, self._problem = False, _DOWN

    async def available(self) -> bool:
        """Whether the server is up, with its tables migrated."""
        if self._up or self._migrating.locked():  # Then that try's verdict will do.
            async with self._migrating:
                return self._up
        async with self._migrating:
            with suppress(Unavailable):
                async with self._begin(self._patient) as connection:
                    await connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                    await connection.run_sync(self._migrate)
                self._up = True
        return self._up

    @asynccontextmanager
    async def transaction(self, *, single: bool = False) -> AsyncIterator[AsyncConnection]:
        """Raises Unavailable in an outage, and other errors as they are.

        A `single` statement needs no BEGIN and no COMMIT, which saves two round trips.
        """
        if not await self.available():
            raise Unavailable(self._problem)
        async with self._begin(self._autocommit if single else self._engine) as connection:
            yield connection

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._engine.dispose()

    @asynccontextmanager
    async def _begin(self, engine: AsyncEngine) -> AsyncIterator[AsyncConnection]:
        try:
            async with engine.begin() as connection:
                yield connection
        except _FAULTS as error:
            cause = getattr(error, "orig", error)
            if self._up and str(getattr(cause, "sqlstate", "")).startswith(_OUR_FAULT):
                raise
            refusal = credentials.refusal("PostgreSQL", "postgres_url", cause)
            said = refusal or str(cause) or type(cause).__name__
            logger.warning("postgres.unavailable", error=said)
            self._up, self._problem = False, _REFUSING if refusal else _DOWN
            if not refusal and getattr(cause, "sqlstate", None) in _NOT_SET_UP:
                self._problem = f"PostgreSQL can't make the tables: {' '.join(said.split())}"
            raise Unavailable(self._problem) from None


def _migrate(connection: Connection, folder: Path, revision: str) -> None:
    config = AlembicConfig(attributes={"connection": connection})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        # During an upgrade a newer replica migrates first, and this one goes on.
        if "Can't locate revision" not in str(error):
            raise
