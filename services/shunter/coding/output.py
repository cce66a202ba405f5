"""Shows an attempt's output as it comes, and keeps it.

The output has a lane of its own, so a worker that adopts the attempt, and reads its output from
the start again, adds only what is missing.
"""

import asyncio
import re
from collections import deque
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self, get_args

from shunter.base.cancellation import stop
from shunter.base.text import sanitise, shortened
from shunter.bus.log import Log
from shunter.bus.subjects import LaneId
from shunter.engine.journal import Lane
from shunter_schemas import (
    CodingOutput,
    CodingStarted,
    Envelope,
    Event,
    OutputKind,
    Step,
    ToolOutput,
    ToolStarted,
)

MOST_NOTES = 10_000
MOST_CHARACTERS = 2_000_000
_LONGEST_NOTE = 4000
_LONGEST_EVENT = 64_000
_INTERVAL = 0.1
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_FULL = "There is more output in this step, which is not kept."


def plain(line: str) -> str:
    return sanitise(_COLOURS.sub("", line)).rstrip()


class _Note(NamedTuple):
    step: Step
    position: int
    kind: OutputKind
    text: str


@dataclass(frozen=True)
class _Shown:
    reached: tuple[int, int] = (0, -1)
    closed: bool = False

    def after(self, event: Event) -> Self:
        if not isinstance(event, CodingOutput | ToolOutput):
            return self
        return replace(self, reached=_reach(getattr(event, "step", "baseline"), event.position))


def _reach(step: Step, position: int) -> tuple[int, int]:
    return get_args(Step).index(step), position


class Output:
    def __init__(
        self, log: Log, job: LaneId, claim: CodingStarted | ToolStarted, cause: Envelope
    ) -> None:
        self._lane = Lane(log, job.sibling(f"{job.name}-{claim.attempt}-output"), _Shown())
        self._job = job.name
        self._cause = cause
        self._claim = claim
        self._step: Step = "baseline"
        self._position = self._characters = 0
        self._waiting: deque[_Note] = deque()
        self._sender: asyncio.Task[None] | None = None

    def begin(self, step: Step, kind: OutputKind, text: str) -> None:
        self._step, self._position, self._characters = step, 0, 0
        self._queue(kind, text)

    def waiting(self, reason: str) -> None:
        """Position 1 is kept for this, so that a wait doesn't shift the step's own output."""
        if self._position == 0:
            self._position = 1
            self._queue("progress", reason)

    def add(self, kind: OutputKind, text: str) -> None:
        if not self._full:
            self._position = max(self._position, 1) + 1
            self._characters += len(text := shortened(text, _LONGEST_NOTE))
            self._queue(kind, f"{text}\n{_FULL}" if self._full else text)

    async def flush(self) -> None:
        if self._sender:
            await self._sender

    async def close(self) -> None:
        await stop(*filter(None, [self._sender]))

    @property
    def _full(self) -> bool:
        return self._position >= MOST_NOTES or self._characters >= MOST_CHARACTERS

    def _queue(self, kind: OutputKind, text: str) -> None:
        self._waiting.append(_Note(self._step, self._position, kind, text))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        await asyncio.sleep(_INTERVAL)  # Each event is a synced write, so lines travel together.
        while self._waiting:
            if _reach(*self._waiting[0][:2]) <= self._lane.state.reached:
                self._waiting.popleft()
            else:
                await self._lane.append(self._next_event(), self._cause)

    def _next_event(self) -> CodingOutput | ToolOutput:
        first = last = self._waiting[0]
        text = first.text
        for note in islice(self._waiting, 1, None):
            alike = (note.kind, first.kind, note.step) == ("progress", "progress", first.step)
            if not alike or len(text) > _LONGEST_EVENT:
                break
            last, text = note, f"{text}\n{note.text}"
        if isinstance(claim := self._claim, ToolStarted):
            return ToolOutput(
                call=self._job, attempt=claim.attempt, text=text, position=last.position
            )
        whose = claim.model_dump(include={"job", "attempt", "agent"})
        return CodingOutput(**whose, **last._replace(text=text)._asdict())
