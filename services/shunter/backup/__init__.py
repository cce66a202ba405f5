"""Saves and restores all that a system has stored.

The log, its consumers and the tables must agree, and no two servers can be saved at one instant.
So the workers are stopped meanwhile, and a backup fails if the log has moved.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import nats
from pydantic import TypeAdapter, ValidationError

from shunter.base.errors import SetupError
from shunter.bus import connection, subjects
from shunter.bus.log import Conflict as Conflict
from shunter.bus.log import Log
from shunter.bus.log import new_envelope as new_envelope
from shunter.bus.queues import QUEUES
from shunter.bus.subjects import LaneId as LaneId
from shunter.config.root import Config
from shunter.hosting.replicas import has_replica
from shunter.stores.access.keys import Keys
from shunter.stores.mirror import close_mirrors, repositories_dir
from shunter_schemas import Json, KeyView, Model
from shunter_schemas import ToolRequested as ToolRequested
from shunter_schemas import ToolStarted as ToolStarted

from . import snapshots, tables
from .recovery import flag_open_writes

_MANIFEST = "manifest.json"
_FILES = "files.json"
_TEXTS = TypeAdapter(dict[str, str])
_STOP = "Stop all workers and gateways, leave the servers up, and try again."


class Manifest(Model):
    """It is written last, so a folder without one is no backup."""

    format: Literal[1] = 1
    release: str
    time: datetime
    streams: dict[str, Json]
    """The config and the state of each."""
    tables: dict[str, list[str]]
    """The columns of each."""
    sizes: dict[str, int]
    """The bytes of each stream's and each table's file."""


class Restored(Model):
    """The things to check after a restore."""

    open_tasks: int
    keys: tuple[KeyView, ...]
    """Those that work again, although they may have been revoked since the backup."""


def manifest_in(folder: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        for name, size in manifest.sizes.items():
            if (found := (folder / name).stat().st_size) != size:
                raise SetupError(f"{folder / name} has {found:,} bytes, and should have {size:,}.")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}"
        raise SetupError(f"{folder} is no whole backup. {cause}.") from None
    except ValidationError:
        raise SetupError(f"{folder / _MANIFEST} is damaged, or from a newer release.") from None
    return manifest


async def save(config: Config, folder: Path, files: Mapping[str, str] | None = None) -> Manifest:
    """`files` are the texts of small files of the data folder, by their names."""
    async with _log(config) as log:
        if subjects.LOG not in await snapshots.names(log.js):
            raise SetupError("No worker has run on this NATS server. Check nats_url.")
        for worker in QUEUES:
            if await has_replica(log.js, worker):
                raise SetupError(f"The {worker} worker is running. {_STOP}")
        with _new(folder):
            end = await log.end()
            streams = await snapshots.save(log.nc, folder)
            columns = await tables.save(config, folder)
            (folder / _FILES).write_bytes(_TEXTS.dump_json(dict(files or {})))
            sizes = _sizes(folder)
            await _copy(repositories_dir(config), folder / "repositories")
            if await log.end() != end:
                raise SetupError(f"The log has changed meanwhile. {_STOP}")
            manifest = Manifest(
                release=version("shunter"),
                time=datetime.now(UTC),
                streams=streams,
                tables=columns,
                sizes=sizes,
            )
            (folder / _MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
    return manifest


async def load(config: Config, folder: Path) -> Restored:
    manifest = manifest_in(folder)
    async with _log(config) as log:
        if present := await snapshots.names(log.js):
            fix = "Restore into an empty server, or a new SHUNTER_DATA_DIR."
            raise SetupError(f"NATS already has the stream {present[0]}. {fix}")
        await tables.load(config, folder, manifest.tables)
        await _copy(folder / "repositories", repositories_dir(config))
        close_mirrors(config)
        await snapshots.load(log.nc, folder, manifest.streams, config.nats_replicas)
        keys = tuple(key for key in await Keys(log.js).of("*") if not key.revoked_at)
        return Restored(open_tasks=await flag_open_writes(log, config), keys=keys)


def files_in(folder: Path) -> dict[str, str]:
    """The `files` that the backup was saved with."""
    path = folder / _FILES
    return _TEXTS.validate_json(path.read_bytes()) if path.exists() else {}


@asynccontextmanager
async def _log(config: Config) -> AsyncIterator[Log]:
    try:
        nc = await asyncio.wait_for(nats.connect(**connection.options(config, "backup")), 10)
    except TimeoutError:
        raise SetupError("Can't reach NATS. Check nats_url.") from None
    async with nc:
        yield Log(nc, config, "backup")


@contextmanager
def _new(folder: Path) -> Iterator[None]:
    """A folder that only its owner can read, and that is removed if the block fails."""
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise SetupError(f"Can't make {folder}: {error.strerror}. Name a new folder.") from None
    try:
        yield
    except BaseException:
        shutil.rmtree(folder)
        raise


def _sizes(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in sorted(folder.iterdir())}


async def _copy(source: Path, target: Path) -> None:
    """Checkouts for reading are made again when they are needed."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        return ["trees", "tree"] if "mirror.git" in names else []

    if await asyncio.to_thread(source.exists):
        await asyncio.to_thread(
            shutil.copytree, source, target, symlinks=True, ignore=ignored, dirs_exist_ok=True
        )
