"""Saves and restores all that a system has stored.

No two stores can be saved at one instant, and the workers go on meanwhile. So the stores are saved
in an order that makes them look, together, like the state after a crash:

1. The log, with its consumers. Whatever is handled from then on is delivered again after a restore.
2. The other streams, and the tables that follow the log. None is then ahead of the log.
3. The tails of those streams and of the log, up to one instant.
4. The stores that events refer to: the ledger, memories, large bodies and mirrors. None is behind.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import nats
from pydantic import TypeAdapter, ValidationError

from shunter.base.errors import SetupError
from shunter.bus import connection, streams, subjects
from shunter.bus.backup_hold import holding_deletes
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.repository.mirror import close_mirrors, repositories_dir
from shunter.stores.access.keys import Keys
from shunter_schemas import Json, KeyView, Model

from . import repositories, snapshots, tables, tails
from .marker import restoring
from .recovery import flag_open_writes

_MANIFEST = "manifest.json"
_FILES = "files.json"
_TEXTS = TypeAdapter(dict[str, str])
_BODIES = f"OBJ_{streams.BODIES}"
_SAVED_LAST = (_BODIES, subjects.FILES)
"""The streams that other stores refer to."""
_NO_TAIL = (
    subjects.INBOX,
    *(f"KV_{name}" for name in (streams.FAILURES, streams.WEBHOOKS, streams.GPU_DAYS)),
)
"""Busy streams that may lag behind the log."""


class Manifest(Model):
    """It is written last, so a folder without one is no backup."""

    format: Literal[1, 2] = 2
    """The first had no tails."""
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
        await streams.check_not_half_restored(log.js)
        if subjects.LOG not in await snapshots.names(log.js):
            raise SetupError("No worker has run on this NATS server. Check nats_url.")
        with _new(folder):
            async with holding_deletes(log.js):
                described, columns, time = await _save_in_order(log, config, folder)
            (folder / _FILES).write_bytes(_TEXTS.dump_json(dict(files or {})))
            sizes = _sizes(folder)
            manifest = Manifest(
                release=version("shunter"),
                time=time,
                streams=described,
                tables=columns,
                sizes=sizes,
            )
            (folder / _MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
    return manifest


async def _save_in_order(
    log: Log, config: Config, folder: Path
) -> tuple[dict[str, Json], dict[str, list[str]], datetime]:
    lasting = await snapshots.lasting(log.js)
    others = [name for name in lasting if name not in (subjects.LOG, *_SAVED_LAST)]
    async with tables.connected(config) as database:
        saved = {n: await snapshots.save(log.nc, folder, n) for n in (subjects.LOG, *others)}
        columns = await tables.save(database, folder, tables.FROM_THE_LOG)
        ends = {name: stream["state"]["last_seq"] for name, stream in saved.items()}
        cut = await tails.save_stores(
            log, folder, {n: ends[n] for n in others if n not in _NO_TAIL}
        )
        time = datetime.now(UTC)
        columns |= await tables.save(database, folder, tables.OF_THEIR_OWN)
    await tails.save_log(log, folder, ends[subjects.LOG], cut)
    for name in (name for name in _SAVED_LAST if name in lasting):
        saved[name] = await snapshots.save(log.nc, folder, name)
    await repositories.save(repositories_dir(config), folder / "repositories")
    return saved, columns, time


async def load(
    config: Config, folder: Path, on_loaded: Callable[[], object] = lambda: None
) -> Restored:
    """No worker starts on these servers before it has ended, and `on_loaded` has been called."""
    manifest = manifest_in(folder)
    async with _log(config) as log, restoring(log.js, config) as is_second_try:
        await tables.load(config, folder, manifest.tables)
        mirrors = folder / "repositories", repositories_dir(config)
        await repositories.load(*mirrors, replace=is_second_try)
        close_mirrors(config)
        await snapshots.load(log.nc, folder, manifest.streams, config.nats_replicas)
        for stream in manifest.streams:
            await tails.load(log.js, folder, stream)
        await tables.note_logged(config, (await log.js.stream_info(subjects.LOG)).state.first_seq)
        keys = tuple(key for key in await Keys(log.js).of("*") if key.works)
        restored = Restored(open_tasks=await flag_open_writes(log, config), keys=keys)
        on_loaded()
    return restored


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
    return {path.name: path.stat().st_size for path in sorted(folder.iterdir()) if path.is_file()}
