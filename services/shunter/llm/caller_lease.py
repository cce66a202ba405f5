"""An outside call lives only while its gateway renews its lease.

The gateway renews a lease when it is asked to. So nothing is written, and a gateway that has been
killed is noticed before the next call is paid for, not when some key expires.
"""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

from nats import errors

from shunter.bus.log import Conflict, Log, new_envelope
from shunter.engine.effects import Job
from shunter_schemas import CancelRequested, Failure, LlmRequested

CALLER_GONE = Failure(kind="cancelled", message="Nobody waits for the reply any more.")
_FIRST_SECONDS = 0.25  # A call that is so young needn't wait for a renewal.
_PAUSE = 0.25


class CallerLease:
    def __init__(self, log: Log, job: Job[LlmRequested], seconds: float) -> None:
        self._log = log
        self._job = job
        self._seconds = seconds

    def watch(self) -> list[asyncio.Task[None]]:
        """The task that cancels the call, in a queue or at work, once its lease is lost."""
        return [asyncio.create_task(self._cancel_when_lost())] if self._job.request.gateway else []

    async def holds(self) -> bool:
        """A gateway that is silent gets `seconds` to come back, as it does after an outage."""
        age = (datetime.now(UTC) - self._job.message.time).total_seconds()
        if not (subject := self._job.request.gateway) or 0 <= age < _FIRST_SECONDS:
            return True
        nc, call = self._log.nc, self._job.lane.id.filter.encode()
        silent_since = time.monotonic()
        while time.monotonic() - silent_since < self._seconds:
            with suppress(errors.Error, TimeoutError):
                return bool((await nc.request(subject, call, self._seconds / 4)).data)
            if not nc.is_connected:
                silent_since = time.monotonic()
            await asyncio.sleep(_PAUSE)
        return False

    async def _cancel_when_lost(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 4)
            if not await self.holds():
                break
        request, message = self._job.request, self._job.message
        cancel = CancelRequested(child=request.cancel_route, reply_to=request.reply_to)
        caller = self._job.lane.id.sibling(message.lane)
        with suppress(Conflict):  # The caller's lane has only the request, unless it has cancelled.
            await self._log.append(
                new_envelope(cancel, caller, 2, self._log.source, message), self._job.seq
            )
