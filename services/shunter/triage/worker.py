"""Wires the triage worker."""

from collections.abc import Callable
from functools import partial

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.engine.consumer import Queue
from shunter.engine.decisions import Decisions, Machine
from shunter.engine.handler import Handler
from shunter.hosting.service import Service
from shunter.intake.admission import Admission
from shunter.prompting.prompts import Prompts
from shunter.stores.access.keys import Keys
from shunter.stores.schedules import Schedules
from shunter_schemas import TURN

from . import decide
from .inbox import Inbox
from .revoked_keys import RevokedKeys
from .schedule_runner import ScheduleRunner
from .start_gate import QUEUES, Gate, Gated, QueuedStarts
from .state import Triage
from .turns import Turns


def machine(prompts: Prompts) -> Machine[Triage]:
    return Machine(
        start=lambda _: Triage(),
        next_event=partial(decide.next_event, prompts),
        react=partial(decide.react, prompts),
        give_up=decide.give_up,
    )


def decisions(log: Log, prompts: Prompts) -> Decisions:
    return Decisions(log, lambda _, fork: machine(prompts.for_fork(fork)))


async def wire(service: Service) -> None:
    log, admission = service.log, Admission(service.log, service.config)
    triage, gate = decisions(log, admission.requests.prompts), Gate(log)
    queues = {
        priority: await service.consume_with_overflow(
            queue, _always(QueuedStarts(log, gate, triage, priority)), slots=1
        )
        for priority, queue in QUEUES.items()
    }
    service.consume(Queue.of_events("triage"), Gated(log, gate, triage, queues))
    service.consume(Queue.of_events(TURN.queue), Turns(log, admission.turn_taking))
    if not service.since:  # The inbox and the schedules wait for a system that will stay up.
        service.consume(Queue("inbox", subjects.INBOX, subjects.submit("*")), Inbox(log, admission))
        service.keep_running(ScheduleRunner(Schedules(log.js), Keys(log.js), admission).run)
        service.keep_running(RevokedKeys(log).run)


def _always(handler: Handler) -> Callable[..., Handler]:
    return lambda *_: handler
