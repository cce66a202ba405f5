"""Wires the executor."""

from functools import partial
from typing import Any, NoReturn

from shunter.base.errors import SetupError
from shunter.bus.leases import Lease
from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.calling.link import open_link
from shunter.engine.consumer import Queue
from shunter.engine.decisions import Decisions, Machine
from shunter.engine.effects import Effects
from shunter.hosting.service import Service
from shunter.prompting.prompt_files import load_prompts
from shunter.prompting.prompts import Prompts
from shunter.repository.mirror import close_mirrors
from shunter.stores.database import Database
from shunter_schemas import (
    CheckCall,
    DeleteEditsOf,
    DeleteMemoriesOf,
    DeleteMemory,
    ForgetClient,
    ListKnowledge,
    ListMemories,
    PruneBranches,
)

from . import cleanup, decide
from .knowledge import vectors
from .knowledge.embedding import Embedding
from .knowledge.library import Library
from .knowledge.meaning import Meaning
from .knowledge.models import SearchModels
from .memory.store import MIGRATIONS, Memories
from .state import GoalRun
from .tools.effects import GatherContext, RunTool, check_edit
from .tools.outside.sources import Sources, open_cache
from .tools.toolbox import Toolbox


def machine(prompts: Prompts) -> Machine[GoalRun]:
    return Machine(
        start=GoalRun,
        next_event=partial(decide.next_event, prompts),
        react=partial(decide.react, prompts),
        give_up=decide.give_up,
    )


def handlers(log: Log, prompts: Prompts, toolbox: Toolbox) -> dict[str, Decisions | Effects[Any]]:
    """The executor's queues, and the handler of each."""
    run_tool = RunTool(toolbox)
    tool = run_tool.decisions()
    return {
        "executor": Decisions(
            log, lambda lane, fork: tool if "-tool-" in lane else machine(prompts.for_fork(fork))
        ),
        "context": Effects(log, GatherContext(toolbox)),
        "tools": Effects(log, run_tool),
    }


async def wire(service: Service) -> None:
    config, log = service.config, service.log
    if missing := config.missing_tool_secrets():
        raise SetupError("\n".join(missing))
    close_mirrors(config)
    toolbox = await wire_for_reading(service)
    service.keep_running(partial(cleanup.keep_releasing_pins, log, config))
    own = handlers(log, load_prompts(config.prompts_dir), toolbox)
    for queue in ("executor", "context"):
        service.consume(Queue.of_events(queue), own[queue])
    await service.consume_with_overflow(
        "tools", lambda queue, overflow: Effects(log, RunTool(toolbox, queue, overflow))
    )


async def wire_for_reading(service: Service) -> Toolbox:
    """Wire only what commands such as `shunter memory` need. No goal is taken."""
    config = service.config
    sources = Sources(config, service.resources, open_cache(config, service.resources))
    library = await _wire_knowledge(service)
    toolbox = Toolbox(service.log, config, sources, _wire_memory(service), library)
    service.answer(CheckCall, partial(check_edit, toolbox))
    service.answer(PruneBranches, partial(cleanup.prune, service.log, config))
    service.answer(DeleteEditsOf, partial(cleanup.forget_edits, config))
    service.answer(ForgetClient, partial(cleanup.forget_client, config, toolbox.memories))
    return toolbox


async def _wire_knowledge(service: Service) -> Library:
    config, log = service.config, service.log
    meaning = embedding = None
    if config.embedding_model or config.rerank_model:
        models = SearchModels(await open_link(log, config))
        meaning = Meaning(log, config, models)
        if config.embedding_model and config.knowledge:
            if config.postgres_url is None:
                raise SetupError("The vectors of knowledge are in PostgreSQL. Set postgres_url.")
            database = Database(config.postgres_url, vectors.MIGRATIONS)
            service.resources.push_async_callback(database.close)
            embedding = Embedding(config, models, vectors.Vectors(database))
    library = Library(config, meaning, embedding)
    service.resources.push_async_callback(library.close)
    service.answer(ListKnowledge, library.list_sources)
    if not service.read_only:
        service.keep_running(library.keep_current)
        if embedding:
            lease = Lease(log.js, "knowledge", config.takeover_seconds)
            service.keep_running(partial(lease.run, partial(embedding.keep_up, library.sources)))
    return library


def _wire_memory(service: Service) -> Memories | None:
    if service.config.postgres_url is None:
        service.answer(ListMemories, _no_memory)
        service.answer(DeleteMemory, _no_memory)
        return None
    database = Database(service.config.postgres_url, MIGRATIONS)
    service.resources.push_async_callback(database.close)
    memories = Memories(database)
    service.answer(ListMemories, memories.page)
    service.answer(DeleteMemory, memories.forget)
    service.answer(DeleteMemoriesOf, memories.forget_task)
    return memories


async def _no_memory(_: object) -> NoReturn:
    raise Unavailable("The executor has no memory. Set postgres_url.")
