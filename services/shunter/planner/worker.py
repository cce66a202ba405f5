"""Wires the planner."""

from functools import partial

from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.config.tuning import Tuning
from shunter.engine.consumer import Queue
from shunter.engine.decisions import Decisions, Machine
from shunter.engine.journal import Journal
from shunter.hosting.service import Service
from shunter.prompting.prompt_files import load_prompts
from shunter.prompting.prompts import Prompts
from shunter_schemas import (
    CANCELLED,
    PLAN,
    CancelTask,
    CancelVerdict,
    SteerTask,
    TaskSteered,
    TaskStopping,
)

from . import decide
from .state import Plan


def machine(prompts: Prompts, tuning: Tuning) -> Machine[Plan]:
    return Machine(
        start=lambda _: Plan(),
        next_event=partial(decide.next_event, prompts, tuning),
        react=decide.react,
        give_up=decide.give_up,
    )


def decisions(log: Log, prompts: Prompts) -> Decisions:
    return Decisions(log, lambda _, fork: machine(prompts.for_fork(fork), log.tuning))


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


async def steer(journal: Journal, command: SteerTask) -> CancelVerdict:
    id = LaneId(command.client, command.task, PLAN.lane)
    async with journal.lane(id, lambda _: Plan()) as lane:
        await lane.catch_up()
        while lane.state.takes_messages:
            if await lane.append(TaskSteered(text=command.text)):
                return CancelVerdict(verdict="accepted")
        return CancelVerdict(verdict="too_late" if lane.state.task else "no_such_task")


async def wire(service: Service) -> None:
    plans = decisions(service.log, load_prompts(service.config.prompts_dir))
    service.consume(Queue.of_events("planner"), plans)
    service.consume(Queue.of_timers("planner"), plans)
    service.answer(CancelTask, partial(cancel, plans.journal))
    service.answer(SteerTask, partial(steer, plans.journal))
