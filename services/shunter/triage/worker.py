"""Wires the triage worker."""

from functools import partial

from shunter.runtime import subjects
from shunter.runtime.admission import Admission
from shunter.runtime.consumer import Queue
from shunter.runtime.decisions import Decisions, Machine
from shunter.runtime.prompts import Prompts
from shunter.runtime.schedules import Schedules
from shunter.runtime.service import Service

from . import decide
from .inbox import Inbox
from .state import Triage
from .timetable import Timetable


def machine(prompts: Prompts) -> Machine[Triage]:
    return Machine(
        start=lambda _: Triage(),
        next_event=lambda _: None,
        react=partial(decide.react, prompts),
        give_up=decide.give_up,
    )


async def wire(service: Service) -> None:
    log, triage = service.log, machine(Prompts(service.config.prompts_dir))
    service.consume(Queue.of_events("triage"), Decisions(log, lambda _: triage))
    admission = Admission(log, service.config)
    service.consume(Queue("inbox", subjects.INBOX, subjects.submit("*")), Inbox(log, admission))
    service.keep_running(Timetable(Schedules(log.js).bucket, admission).run)
