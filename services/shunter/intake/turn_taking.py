"""Moves a conversation on: records each turn that has ended, and starts the next.

Any replica may do so at any time. A turn starts by an append to a lane of its own task, which has
room for one start, so it starts once.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

from shunter.bus import subjects
from shunter.bus.log import Conflict, Entry, Log, new_envelope
from shunter.bus.milestones import Milestones, milestones
from shunter.bus.subjects import LaneId
from shunter.engine.journal import Lane, require_known
from shunter.prompting.history import history_after
from shunter.prompting.prompts import Prompts
from shunter.stores.conversations import ConversationRecord, Conversations
from shunter_schemas import (
    TURN,
    ChatHistory,
    Envelope,
    Event,
    GoalCompleted,
    GoalFailed,
    HistoryCompacted,
    TaskClosed,
    TaskSteered,
    TaskSubmitted,
    TaskView,
    TurnQueued,
    TurnStarted,
    TurnView,
)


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
        if (record := await self.advance(client, id)) and task in record.head.open_tasks[1:]:
            lane, queued = LaneId(client, task, TURN.lane), TurnQueued(conversation=id)
            with suppress(Conflict):
                await self._log.append(
                    new_envelope(queued, lane, 1, self._log.source, submitted), after=0
                )

    async def advance(self, client: str, id: str) -> ConversationRecord | None:
        """The conversation, once its first open task is one that runs."""
        while (record := await self._conversations.find(client, id)) and record.head.open_tasks:
            lane, reached = await self._first_task(client, record)
            if reached.submitted and reached.closing is None:
                await self._start(record, lane, reached.submitted)
                break
            if ended := await self._ended(record, lane, reached):
                await self._conversations.end_turn(record, *ended)
            else:
                await self._conversations.skip_turn(record)
        return record

    async def current(self, client: str, id: str) -> ConversationRecord | None:
        """The conversation as `advance` would leave it, with nothing written.

        So whoever has seen a turn end finds it there, even if no worker has recorded it yet.
        """
        record = await self._conversations.find(client, id)
        while record and record.head.open_tasks:
            lane, reached = await self._first_task(client, record)
            if reached.open or (lane.state.started and record.unrecorded):
                break
            record = record.without_first_task(await self._ended(record, lane, reached))
        return record

    async def _first_task(
        self, client: str, record: ConversationRecord
    ) -> tuple[Lane[_Turn], Milestones]:
        task = record.head.open_tasks[0]
        reached = await milestones(self._log, client, task)
        lane = Lane(self._log, LaneId(client, task, TURN.lane), _Turn())
        await lane.catch_up()
        return lane, reached

    async def _start(self, record: ConversationRecord, lane: Lane[_Turn], submitted: Entry) -> None:
        while not lane.state.closed:
            cause = await self._open(submitted)
            history = await self._conversations.history(record)
            task = cast(TaskSubmitted, cause.data).task.model_copy(update={"history": history})
            await lane.append(TurnStarted(task=task), cause)

    async def _ended(
        self, record: ConversationRecord, turn_lane: Lane[_Turn], reached: Milestones
    ) -> tuple[TurnView, ChatHistory] | None:
        """A closed task's turn, and the history after it. None if it was cancelled as it waited."""
        if not (reached.submitted and reached.closing and (started := turn_lane.state.started)):
            return None
        lane, task = turn_lane.id, started.task
        submitted, closing = await self._open(reached.submitted), await self._open(reached.closing)
        history = task.history or ChatHistory()
        for event in await self._events(lane, HistoryCompacted.type):
            if isinstance(event, HistoryCompacted) and event.of == "conversation":
                history = event.applied_to(history)
        goals = [
            e for kind in (GoalFailed, GoalCompleted) for e in await self._events(lane, kind.type)
        ]
        added = [cast(TaskSteered, e).text for e in await self._events(lane, TaskSteered.type)]
        endings, end = cast(list[GoalCompleted | GoalFailed], goals), cast(TaskClosed, closing.data)
        history = history_after(self._prompts, lane.scope, task, history, endings, end, added)
        view = dict(TaskView(id=lane.scope).after(submitted).after(closing))
        own = {"task": lane.scope, "state": task.state, "outcome": view["state"]}
        return TurnView(**view | own, number=record.head.turns + 1), history

    async def _events(self, lane: LaneId, type: str) -> list[Event]:
        entries = self._log.read(subjects.events(lane.client, lane.scope, type=type))
        return [(await self._open(entry)).data async for entry in entries]

    async def _open(self, entry: Entry) -> Envelope:
        return require_known(await self._log.envelope(entry))
