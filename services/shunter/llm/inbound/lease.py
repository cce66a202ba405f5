"""An outside call lives only while its gateway renews its lease."""

import asyncio
from contextlib import suppress

from shunter.bus.log import Conflict, Log, new_envelope
from shunter.engine.effects import Job
from shunter_schemas import CancelRequested, LlmRequested

from .link import CallerGone, CallerLink


async def cancel_when_lost(
    log: Log, job: Job[LlmRequested], link: CallerLink, seconds: float
) -> None:
    """Cancels the call, in a queue or at work, once nobody waits for it."""
    with suppress(CallerGone):
        while True:
            await asyncio.sleep(seconds / 4)
            await link.renew()
    request, message = job.request, job.message
    cancel = CancelRequested(child=request.cancel_route, reply_to=request.reply_to)
    caller = job.lane.id.sibling(message.lane)
    with suppress(Conflict):  # The caller's lane has only the request, unless it has cancelled.
        await log.append(new_envelope(cancel, caller, 2, log.source, message), job.seq)
