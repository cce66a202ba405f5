"""Wires the executor."""

from functools import partial
from typing import Any, NoReturn

from shunter.runtime.asking import Unavailable
from shunter.runtime.consumer import Queue
from shunter.runtime.database import Database
from shunter.runtime.decisions import Decisions, Machine, Prompted
from shunter.runtime.effects import Effects
from shunter.runtime.errors import SetupError
from shunter.runtime.log import Log
from shunter.runtime.mirror import close_mirrors
from shunter.runtime.prompts import Prompts
from shunter.runtime.service import Service
from shunter_schemas import CheckCall, DeleteMemoriesOf, DeleteMemory, ListMemories

from . import decide
from .effects import GatherContext, RunTool, check_edit
from .memory.store import MIGRATIONS, Memories
from .outside.sources import Sources, open_cache
from .state import GoalRun
from .toolbox import Toolbox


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
        "executor": Prompted(
            log, prompts, lambda own, lane: tool if "-tool-" in lane else machine(own)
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
    for queue, handler in handlers(log, Prompts(config.prompts_dir), toolbox).items():
        service.consume(Queue.of_events(queue), handler)


async def wire_for_reading(service: Service) -> Toolbox:
    """Only what `shunter memory` and `shunter approval edit` need: no goal is taken."""
    config = service.config
    sources = Sources(config, service.resources, open_cache(config, service.resources))
    toolbox = Toolbox(service.log, config, sources, _wire_memory(service))
    service.answer(CheckCall, partial(check_edit, toolbox))
    return toolbox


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
