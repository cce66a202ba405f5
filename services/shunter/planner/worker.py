"""Wires the planner."""

from functools import partial

from shunter.runtime.consumer import Queue
from shunter.runtime.decisions import Machine, Prompted
from shunter.runtime.journal import Journal
from shunter.runtime.log import Log
from shunter.runtime.prompts import Prompts
from shunter.runtime.service import Service
from shunter.runtime.subjects import LaneId
from shunter_schemas import CANCELLED, PLAN, CancelTask, CancelVerdict, TaskStopping

from . import decide
from .state import Plan


def machine(prompts: Prompts) -> Machine[Plan]:
    return Machine(
        start=lambda _: Plan(),
        next_event=partial(decide.next_event, prompts),
        react=decide.react,
        give_up=decide.give_up,
    )


def decisions(log: Log, prompts: Prompts) -> Prompted:
    return Prompted(log, prompts, lambda own, _: machine(own))


async def cancel(journal: Journal, command: CancelTask) -> CancelVerdict:
    """Race the task's own ending on the plan lane. Whichever is appended first stands."""
    id = LaneId(command.client, command.task, PLAN.lane)
    async with journal.lane(id, lambda _: Plan()) as lane:
        await lane.catch_up()
        if lane.state.task is None:
            return CancelVerdict(verdict="no_such_task")
        while not (lane.state.closed or lane.state.stopping):
            await lane.append(TaskStopping(failure=CANCELLED))
        return CancelVerdict(verdict="accepted" if lane.state.stopping == CANCELLED else "too_late")


async def wire(service: Service) -> None:
    plans = decisions(service.log, Prompts(service.config.prompts_dir))
    service.consume(Queue.of_events("planner"), plans)
    service.consume(Queue.of_timers("planner"), plans)
    service.answer(CancelTask, partial(cancel, plans.journal))
