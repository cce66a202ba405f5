"""Marks the servers while a restore runs. One that is cut off must neither be used nor block.

NATS's marker keeps the workers from starting. The database's marker has the same id, and shows
that its tables hold nothing but that restore's rows.
"""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from nats.js import JetStreamContext

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.config.root import Config

from . import snapshots, tables

_TABLE = "restoring"


@asynccontextmanager
async def restoring(js: JetStreamContext, config: Config) -> AsyncIterator[bool]:
    """The servers are empty when the block begins. Says whether an earlier try was cleared away."""
    present = await snapshots.names(js)
    is_second_try = subjects.RESTORING in present
    if present and not is_second_try:
        fix = "Restore into an empty server, or a new SHUNTER_DATA_DIR."
        raise SetupError(f"NATS already has the stream {present[0]}. {fix}")
    id = uuid.uuid4().hex
    if is_second_try:
        id = str((await js.stream_info(subjects.RESTORING)).config.description)
    async with tables.connected(config) as database:
        if await _id_in(database) == id:
            await tables.drop_all(database)
        await tables.check_empty(database)
        for name in set(present) - {subjects.RESTORING}:
            await js.delete_stream(name)
        if not is_second_try:
            await js.add_stream(name=subjects.RESTORING, description=id)
        async with database.transaction():
            await database.execute(f"DROP TABLE IF EXISTS {_TABLE}")
            await database.execute(f"CREATE TABLE {_TABLE} (id text)")
            await database.execute(f"INSERT INTO {_TABLE} VALUES ($1)", id)
        yield is_second_try
        await js.delete_stream(subjects.RESTORING)
        await database.execute(f"DROP TABLE {_TABLE}")


async def _id_in(database: asyncpg.Connection) -> str | None:
    try:
        return str(await database.fetchval(f"SELECT id FROM {_TABLE}"))
    except asyncpg.UndefinedTableError:
        return None
