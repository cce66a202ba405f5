"""Wires the ailog worker."""

from functools import partial

from shunter.runtime import subjects
from shunter.runtime.consumer import Queue
from shunter.runtime.database import Database
from shunter.runtime.errors import SetupError
from shunter.runtime.service import Service
from shunter_schemas import ListAiLog, ListTasks

from . import queries
from .tables import MIGRATIONS
from .writer import Writer

_BATCH = 500


async def wire(service: Service) -> None:
    if service.config.postgres_url is None:
        raise SetupError("No PostgreSQL server is known. Start `shunter up`, or set postgres_url.")
    database = Database(service.config.postgres_url, MIGRATIONS)
    service.resources.push_async_callback(database.close)
    everything = Queue("ailog", subjects.LOG, "shunter.log.>")
    service.consume(everything, Writer(service.log, database), slots=_BATCH)
    service.answer(ListTasks, partial(queries.list_tasks, database))
    service.answer(ListAiLog, partial(queries.list_ai_log, database))
