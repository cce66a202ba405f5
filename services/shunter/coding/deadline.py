"""An attempt's deadline, which leaves out the time that its model calls spend queueing."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from shunter.base.cancellation import stop
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.stores.job_tokens import calls_of
from shunter_schemas import AttemptReport, Envelope, LlmRequested, LlmRetrying, LlmStarted

_LOOK_AGAIN = 0.5


@dataclass(frozen=True)
class Queueing:
    """The time in which some call has waited, and none has run."""

    seconds: float = 0
    calls: dict[str, bool] = field(default_factory=dict)
    """Whether each open call is running."""
    since: datetime | None = None

    def after(self, envelope: Envelope) -> Self:
        calls = dict(self.calls)
        match event := envelope.data:
            case LlmRequested():
                calls[event.call] = False
            case LlmStarted() | LlmRetrying():
                calls[envelope.lane] = isinstance(event, LlmStarted)
            case AttemptReport():
                calls.pop(envelope.lane, None)
        since = envelope.time if calls and not any(calls.values()) else None
        return replace(self, seconds=self.until(envelope.time), calls=calls, since=since)

    def until(self, now: datetime) -> float:
        return self.seconds + ((now - self.since).total_seconds() if self.since else 0)


class Deadline:
    def __init__(self, log: Log, job: LaneId, attempt: int, seconds: float) -> None:
        self.seconds = seconds
        self._log = log
        self._job = job
        self._calls = calls_of(job.name, attempt)

    @asynccontextmanager
    async def counting(self, since: datetime) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up."""
        async with asyncio.timeout(None) as timeout:
            watching = asyncio.create_task(self._watch(since, timeout))
            try:
                yield
            finally:
                await stop(watching)

    async def _watch(self, since: datetime, timeout: asyncio.Timeout) -> None:
        queueing, seq = Queueing(), 0
        events = subjects.events(self._job.client, self._job.scope, type="llm.*")

        def left() -> float:
            now = datetime.now(UTC)
            return self.seconds - (now - since).total_seconds() + queueing.until(now)

        # The log is read only when the time seems to be up, which for most attempts is never.
        while True:
            await asyncio.sleep(max(left(), _LOOK_AGAIN))
            async for entry in self._log.read(events, seq):
                seq = entry.seq
                if LaneId.of(entry.subject).name.startswith(self._calls):
                    queueing = queueing.after(await self._log.envelope(entry))
            if left() <= 0:
                timeout.reschedule(0)
                return
