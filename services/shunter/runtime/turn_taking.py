"""Moves a conversation on: records each turn that has ended, and starts the next.

Any replica may do so at any time. A turn starts by an append to a lane of its own task, which has
room for one start, so it starts once.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

from shunter_schemas import (
    TURN,
    ChatHistory,
    Envelope,
    Event,
    GoalCompleted,
    GoalFailed,
    HistoryCompacted,
    Message,
    Task,
    TaskClosed,
    TaskSubmitted,
    TaskView,
    TurnQueued,
    TurnStarted,
    TurnView,
)

from . import subjects
from .conversations import Conversations, Kept
from .journal import Lane, understood
from .log import Conflict, Entry, Log, seal
from .milestones import milestones
from .prompts import Prompts
from .remembering import remembered
from .subjects import LaneId


@dataclass(frozen=True)
class _Turn:
    started: TurnStarted | None = None

    @property
    def closed(self) -> bool:
        return self.started is not None

    def after(self, event: Event) -> Self:
        return type(self)(event) if isinstance(event, TurnStarted) else self


class TurnTaking:
    def __init__(self, log: Log, conversations: Conversations, prompts: Prompts) -> None:
        self._conversations = conversations
        self._log = log
        self._prompts = prompts

    async def arrived(self, submitted: Envelope, id: str) -> None:
        """Start the task's turn, or say that it waits."""
        client, task = submitted.client, submitted.subject
        await self._conversations.join(client, id, task, cast(TaskSubmitted, submitted.data))
        if (kept := await self.advance(client, id)) and task in kept.head.open_tasks[1:]:
            lane, queued = LaneId(client, task, TURN.lane), TurnQueued(conversation=id)
            with suppress(Conflict):
                await self._log.append(seal(queued, lane, 1, self._log.source, submitted), after=0)

    async def advance(self, client: str, id: str) -> Kept | None:
        """The conversation, once its first open task is one that runs."""
        while (kept := await self._conversations.find(client, id)) and kept.head.open_tasks:
            task = kept.head.open_tasks[0]
            reached = await milestones(self._log, client, task)
            lane = Lane(self._log, LaneId(client, task, TURN.lane), _Turn())
            await lane.catch_up()
            if reached.submitted and reached.closing is None:
                await self._start(kept, lane, reached.submitted)
                break
            if reached.submitted and reached.closing and (started := lane.state.started):
                await self._end(kept, lane.id, started.task, reached.submitted, reached.closing)
            else:  # It was cancelled as it waited.
                await self._conversations.skip_turn(kept)
        return kept

    async def _start(self, kept: Kept, lane: Lane[_Turn], submitted: Entry) -> None:
        while not lane.state.closed:
            cause = await self._open(submitted)
            history = await self._conversations.history(kept)
            task = cast(TaskSubmitted, cause.data).task.model_copy(update={"history": history})
            await lane.append(TurnStarted(task=task), cause)

    async def _end(self, kept: Kept, lane: LaneId, task: Task, first: Entry, last: Entry) -> None:
        submitted, closing = await self._open(first), await self._open(last)
        history = task.history or ChatHistory()
        for event in await self._events(lane, HistoryCompacted.type):
            if isinstance(event, HistoryCompacted) and event.of == "conversation":
                history = event.applied_to(history)
        said = await self._said(lane) if task.is_chat else ()
        history = remembered(self._prompts, task, history, said, cast(TaskClosed, closing.data))
        view = dict(TaskView(id=lane.scope).after(submitted).after(closing))
        own = {"task": lane.scope, "state": task.state, "outcome": view["state"]}
        turn = TurnView(**view | own, number=kept.head.turns + 1)
        await self._conversations.end_turn(kept, turn, history)

    async def _said(self, lane: LaneId) -> tuple[Message, ...]:
        for kind in (GoalCompleted, GoalFailed):
            for event in await self._events(lane, kind.type):
                return cast(GoalCompleted | GoalFailed, event).said
        return ()

    async def _events(self, lane: LaneId, type: str) -> list[Event]:
        entries = self._log.read(subjects.events(lane.client, lane.scope, type=type))
        return [(await self._open(entry)).data async for entry in entries]

    async def _open(self, entry: Entry) -> Envelope:
        return understood(await self._log.envelope(entry))
