"""After a restore, any write of an open task may have run since the backup was made."""

from contextlib import suppress
from datetime import UTC, datetime

from nats.js.errors import NotFoundError

from shunter.approval import worker as approval
from shunter.bus import subjects
from shunter.bus.log import Conflict, Log, new_envelope
from shunter.bus.milestones import CLOSING
from shunter.bus.subjects import LaneId
from shunter.config.root import Config
from shunter.engine.decisions import Decisions, append_pending
from shunter.engine.handler import Delivery
from shunter.engine.journal import Lane
from shunter.executor import worker as executor
from shunter.intake.admission import Admission
from shunter.prompting.prompts import Prompts
from shunter.stores.access.keys import Keys
from shunter.stores.schedules import Schedules
from shunter.triage.inbox import Inbox
from shunter.triage.schedule_runner import ScheduleRunner
from shunter_schemas import (
    APPROVALS,
    PLAN,
    ApprovalResolved,
    ApprovalRestored,
    TaskSubmitted,
    ToolRequested,
    ToolStarted,
)


async def flag_open_writes(log: Log, config: Config) -> int:
    """See to it that a person is warned before each such write. Gives the number of open tasks."""
    admission = Admission(log, config)
    await _admit_what_was_due(log, admission)
    tasks = await _open_tasks(log)
    for approvals in tasks:
        lane = Lane(log, approvals, approval.MACHINE.start(approvals.name))
        await lane.catch_up()
        await append_pending(lane, approval.MACHINE)
        await _claim_approved(log, approvals, admission.requests.prompts)
        await lane.append(ApprovalRestored(), lane.last or await _traceparent(log, approvals))
        await append_pending(lane, approval.MACHINE)
    return len(tasks)


async def _admit_what_was_due(log: Log, admission: Admission) -> None:
    """The old system may have run these tasks too, so they must be among the open ones."""
    schedule_runner, now = (
        ScheduleRunner(Schedules(log.js), Keys(log.js), admission),
        datetime.now(UTC),
    )
    while await schedule_runner.tick(now):
        pass
    inbox = Inbox(log, admission)
    with suppress(NotFoundError):
        while True:
            found = await log.js.get_msg(subjects.INBOX, 1, subjects.submit("*"), next=True)
            assert found.seq
            message = (found.seq, str(found.subject), found.data or b"", found.headers)
            await inbox.handle(Delivery(*message, 1, found.time or now))
            await log.js.delete_msg(subjects.INBOX, found.seq)


async def _open_tasks(log: Log) -> list[LaneId]:
    """The approvals lane of each."""
    found: dict[LaneId, None] = {}
    async for entry in log.read(subjects.events(lane=PLAN.lane, type="task.*")):
        lane = LaneId.of(entry.subject).sibling(APPROVALS.lane)
        if (type := subjects.type_of(entry.subject)) == TaskSubmitted.type:
            found[lane] = None
        elif type in CLOSING:
            found.pop(lane, None)
    return list(found)


async def _claim_approved(log: Log, approvals: LaneId, prompts: Prompts) -> None:
    """A call that is approved and has not begun gets a claim, and so an unknown outcome."""
    goals = Decisions(log, lambda _, fork: executor.machine(prompts.for_fork(fork)))
    async for entry in log.read(approvals.subject(ApprovalResolved.type, "executor")):
        stored = (entry.seq, entry.subject, entry.payload, entry.headers)
        await goals.handle(Delivery(*stored, 1, datetime.now(UTC)))
    async for entry in log.read(subjects.events(*approvals[:2], type=ToolRequested.type)):
        message = await log.envelope(entry)
        if isinstance(request := message.data, ToolRequested) and request.approval:
            claim = ToolStarted(
                attempt=1, worker="restore", delivery=0, tool=request.tool, idempotent=False
            )
            with suppress(Conflict):
                lane = approvals.sibling(request.call)
                await log.append(new_envelope(claim, lane, 1, log.source, message), after=0)


async def _traceparent(log: Log, lane: LaneId) -> str | None:
    first = await log.first(lane.sibling(PLAN.lane).filter)
    return (await log.envelope(first)).traceparent if first else None
