"""Cancels the open tasks that some callers have submitted."""

from collections.abc import Callable

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import milestones
from shunter.bus.queries import ask
from shunter_schemas import PLAN, CancelTask, Principal, TaskSubmitted


async def cancel_tasks_of(
    log: Log, client: str, is_meant: Callable[[Principal], bool], after: int = 0
) -> list[str]:
    """Gives their ids. Only those submitted `after` this place count. The client `*` is any."""
    cancelled = []
    async for entry in log.read(subjects.events(client, "*", PLAN.lane, TaskSubmitted.type), after):
        envelope = await log.envelope(entry)
        caller = envelope.data.caller if isinstance(envelope.data, TaskSubmitted) else None
        if caller is None or not is_meant(caller):
            continue
        if (await milestones(log, envelope.client, envelope.subject)).open:
            await ask(log.nc, CancelTask(client=envelope.client, task=envelope.subject))
            cancelled.append(envelope.subject)
    return cancelled
