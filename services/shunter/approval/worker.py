"""Wires the approval worker."""

from datetime import UTC, datetime
from functools import partial

from shunter.bus.log import Log
from shunter.bus.queries import ask
from shunter.bus.subjects import LaneId
from shunter.config.secrets import HOLDS_A_SECRET, Secrets
from shunter.engine.consumer import Queue
from shunter.engine.decisions import Machine, append_pending
from shunter.engine.journal import Journal
from shunter.hosting.service import Service
from shunter_schemas import (
    APPROVALS,
    ApprovalVerdict,
    ApprovalView,
    CheckCall,
    DecideApproval,
    ListApprovals,
)

from . import answers, decide, webhooks
from .forks import Rulings
from .index import Index
from .state import Approvals

# After a dead letter the planner stops the task, and its cancels withdraw what is open here.
MACHINE = Machine(lambda _: Approvals(), decide.next_event, decide.react, lambda *_: None)


async def record(journal: Journal, task: str, command: DecideApproval) -> ApprovalVerdict:
    """Race other answers and the deadline on the lane. Whichever is appended first stands."""
    async with journal.lane(LaneId(command.client, task, APPROVALS.lane), MACHINE.start) as lane:
        await lane.catch_up()
        verdict = ApprovalVerdict(verdict="too_late")
        while request := lane.state.pending.get(command.id):
            if request.deadline and request.deadline <= datetime.now(UTC):
                await lane.append(decide.expired(request))
                continue
            try:
                if await lane.append(answers.decision(request, command.answer)):
                    verdict = ApprovalVerdict(verdict="accepted")
            except answers.InvalidAnswer as problem:
                return ApprovalVerdict(verdict="invalid", problem=str(problem))
        await append_pending(lane, MACHINE)
        return verdict


async def wire(service: Service) -> None:
    config, log = service.config, service.log
    decisions, index = Rulings(log, lambda *_: MACHINE), Index(log)
    service.keep_running(index.keep_up)
    service.consume(Queue.of_events(APPROVALS.queue), decisions)
    service.consume(Queue.of_timers(APPROVALS.queue), decisions)
    service.answer(ListApprovals, index.list)
    service.answer(
        DecideApproval, partial(_decide, log, decisions.journal, index, Secrets.of(config))
    )
    await webhooks.wire(service, index)


async def _decide(
    log: Log, journal: Journal, index: Index, secrets: Secrets, command: DecideApproval
) -> ApprovalVerdict:
    if (approval := await index.get(command.client, command.id)) is None:
        return ApprovalVerdict(verdict="no_such_approval")
    if problem := await _problem_with_edit(log, secrets, command, approval):
        return ApprovalVerdict(verdict="invalid", problem=problem, approval=approval)
    verdict = await record(journal, approval.task, command)
    return verdict.model_copy(update={"approval": await index.get(command.client, command.id)})


async def _problem_with_edit(
    log: Log, secrets: Secrets, command: DecideApproval, approval: ApprovalView
) -> str | None:
    """The executor has the tools and their secrets. It is asked before the edit is stored."""
    edited, tool = command.answer.arguments, approval.details.get("tool")
    if edited is None or tool is None or approval.state != "pending":
        return None
    if secrets.found_in(edited):
        return HOLDS_A_SECRET
    call = CheckCall(client=command.client, task=approval.task, tool=tool, arguments=edited)
    return (await ask(log.nc, call)).problem
