"""Wires the executor."""

from functools import partial
from typing import Any

from shunter.runtime.consumer import Queue
from shunter.runtime.decisions import Decisions, Machine
from shunter.runtime.effects import Effects
from shunter.runtime.log import Log
from shunter.runtime.prompts import Prompts
from shunter.runtime.service import Service

from . import decide
from .effects import GatherContext, RunTool
from .state import GoalRun
from .toolbox import Toolbox


def handlers(log: Log, prompts: Prompts, toolbox: Toolbox) -> dict[str, Decisions | Effects[Any]]:
    """The executor's queues, and the handler of each."""
    goal = Machine(
        start=GoalRun,
        next_event=partial(decide.next_event, prompts),
        react=decide.react,
        give_up=decide.give_up,
    )
    run_tool = RunTool(toolbox)
    tool = run_tool.cancels()
    return {
        "executor": Decisions(log, lambda lane: tool if "-tool-" in lane else goal),
        "context": Effects(log, GatherContext(toolbox)),
        "tools": Effects(log, run_tool),
    }


async def wire(service: Service) -> None:
    prompts, toolbox = Prompts(service.config.prompts_dir), Toolbox(service.config.projects)
    for queue, handler in handlers(service.log, prompts, toolbox).items():
        service.consume(Queue.of_events(queue), handler)
