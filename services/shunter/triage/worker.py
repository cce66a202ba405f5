"""Wires the triage worker."""

from functools import partial

from shunter.runtime import subjects
from shunter.runtime.admission import Admission
from shunter.runtime.consumer import Queue
from shunter.runtime.decisions import Machine, Prompted
from shunter.runtime.log import Log
from shunter.runtime.prompts import Prompts
from shunter.runtime.schedules import Schedules
from shunter.runtime.service import Service
from shunter_schemas import TURN

from . import decide
from .inbox import Inbox
from .state import Triage
from .timetable import Timetable
from .turns import Turns


def machine(prompts: Prompts) -> Machine[Triage]:
    return Machine(
        start=lambda _: Triage(),
        next_event=partial(decide.next_event, prompts),
        react=partial(decide.react, prompts),
        give_up=decide.give_up,
    )


def decisions(log: Log, prompts: Prompts) -> Prompted:
    return Prompted(log, prompts, lambda own, _: machine(own))


async def wire(service: Service) -> None:
    log, admission = service.log, Admission(service.log, service.config)
    service.consume(Queue.of_events("triage"), decisions(log, admission.requests.prompts))
    service.consume(Queue.of_events(TURN.queue), Turns(log, admission.turn_taking))
    if not service.since:  # The inbox and the schedules wait for a system that will stay up.
        service.consume(Queue("inbox", subjects.INBOX, subjects.submit("*")), Inbox(log, admission))
        service.keep_running(Timetable(Schedules(log.js).bucket, admission).run)
