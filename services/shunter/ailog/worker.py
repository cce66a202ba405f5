"""Wires the ailog worker."""

from functools import partial

from shunter.base.errors import SetupError
from shunter.bus import subjects
from shunter.bus.leases import Lease
from shunter.engine.consumer import Queue
from shunter.hosting.service import Service
from shunter.stores.database import Database
from shunter_schemas import (
    ERASURE,
    CountTasks,
    GetUsage,
    ListAiLog,
    ListCopies,
    ListDeadLetters,
    ListSpeeds,
    ListTasks,
    ReadArchive,
)

from . import tracing
from .archive.archive import Archive
from .archive.writer import QUEUE, Writer
from .queries import ai_log, tasks, usage
from .retention.erasure import Erasure
from .retention.followers import Followers
from .retention.sweep import Retention
from .tables import MIGRATIONS

_BATCH = 256


async def wire(service: Service) -> None:
    config, log = service.config, service.log
    if config.postgres_url is None:
        raise SetupError("No PostgreSQL server is known. Start `shunter up`, or set postgres_url.")
    database = Database(config.postgres_url, MIGRATIONS)
    service.resources.push_async_callback(database.close)
    service.consume(QUEUE, Writer(log, database), slots=_BATCH)
    service.answer(ListTasks, partial(tasks.list_tasks, database))
    service.answer(CountTasks, partial(tasks.count_tasks, database))
    service.answer(ListAiLog, partial(ai_log.list_ai_log, log, database))
    service.answer(GetUsage, partial(usage.get_usage, database))
    service.answer(ListSpeeds, partial(usage.list_speeds, database))
    service.answer(ReadArchive, partial(tasks.read_archive, database))
    service.answer(ListCopies, partial(tasks.list_copies, database))
    service.answer(ListDeadLetters, partial(tasks.list_dead_letters, database))

    archive = Archive(log, database)
    erasures = Queue(ERASURE.queue, subjects.LOG, subjects.events(queue=ERASURE.queue))
    service.consume(erasures, Erasure(log, config, archive))
    lease = Lease(log.js, "retention", config.takeover_seconds)
    retention = Retention(log, config, archive, Followers(log, database))
    service.keep_running(partial(lease.run, retention.run))
    await tracing.wire(service)
