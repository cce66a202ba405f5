"""Shows an attempt's text as it comes, in pieces."""

import asyncio
import time
from contextlib import suppress
from itertools import groupby

from shunter.bus import subjects
from shunter.bus.log import Log, new_envelope
from shunter.engine.effects import Job
from shunter_schemas import Channel, LlmDelta, LlmRequested

# Each piece is a synced write. A reader waits only for the first ones, and then lags the text.
_FIRST_INTERVAL, _GROWTH, _LONGEST_INTERVAL = 0.05, 1.25, 0.15
_UNFOLLOWED_INTERVAL, _FOLLOWER_TRUSTED = 5, 2


class Deltas:
    def __init__(self, log: Log, job: Job[LlmRequested]) -> None:
        self._log = log
        self._job = job
        self._request = job.message
        self._waiting: list[tuple[Channel, str]] = []
        self._sent = 0
        self._interval = _FIRST_INTERVAL
        self._followed_until = 0.0
        self._sender: asyncio.Task[None] | None = None
        self._ended = asyncio.Event()

    def add(self, channel: Channel, text: str) -> None:
        if text:
            self._waiting.append((channel, text))
            if self._sender is None or self._sender.done():
                self._sender = asyncio.create_task(self._send_all(at_once=channel == "answer"))

    async def close(self) -> None:
        """Send the rest, so that it stands before the event that ends the attempt."""
        # Nobody reads internal text once it is whole, and each delta is a synced write.
        self._waiting = [piece for piece in self._waiting if piece[0] != "internal"]
        self._ended.set()
        if self._sender:
            await self._sender

    async def _send_all(self, *, at_once: bool) -> None:
        if not at_once:
            await self._pause()
        while self._waiting:
            pieces, self._waiting = self._waiting, []
            for channel, run in groupby(pieces, key=lambda piece: piece[0]):
                await self._send(channel, "".join(text for _, text in run))
            await self._pause()

    async def _pause(self) -> None:
        """Wait until the next delta is due.

        While nobody follows the task, that takes far longer.
        """
        latest = time.monotonic() + _UNFOLLOWED_INTERVAL
        while not await self._ends_within(self._interval):
            self._interval = min(self._interval * _GROWTH, _LONGEST_INTERVAL)
            if time.monotonic() >= latest or await self._is_followed():
                return

    async def _ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()
        return self._ended.is_set()

    async def _is_followed(self) -> bool:
        if time.monotonic() >= self._followed_until:
            if not await self._log.is_followed(self._request.client, self._request.subject):
                return False
            self._followed_until = time.monotonic() + _FOLLOWER_TRUSTED
        return True

    async def _send(self, channel: Channel, text: str) -> None:
        self._sent += 1
        call, attempt = self._job.request.call, self._job.claimant["attempt"]
        delta = LlmDelta(call=call, attempt=attempt, channel=channel, text=text)
        lane = subjects.LaneId(self._request.client, self._request.subject, subjects.LIVE)
        key = f"{call}.{attempt}.{self._sent}"
        await self._log.show(new_envelope(delta, lane, key, self._log.source, self._request))
