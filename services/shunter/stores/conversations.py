"""The store of conversations. It is apart from the log, so they outlive their tasks' events.

    CLIENT.ID                     the head: how many turns have ended, and which tasks are open
    CLIENT.ID.GENERATION.setup
    CLIENT.ID.GENERATION.history  what the model is told, which a summary keeps small
    CLIENT.ID.GENERATION.turn.N   for export

A turn reads and writes the same few keys, however long its conversation is. Every step is safe to
repeat, and the head moves last. An id that is used again after a delete gets a new generation.
"""

import asyncio
import uuid
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

from shunter.base.errors import StateConflict
from shunter.base.text import shortened
from shunter.bus import streams
from shunter.bus.buckets import KvEntry
from shunter.bus.documents import Documents
from shunter.bus.log import Log
from shunter.bus.milestones import milestones
from shunter.prompting.history import history_from_turns
from shunter_schemas import (
    ChatHistory,
    Conversation,
    ConversationView,
    Model,
    Page,
    Paged,
    Setup,
    Task,
    TurnView,
)

_LONGEST_TITLE = 100
_READS_AT_ONCE = 500


class _Head(ConversationView):
    generation: str
    stale: bool = False
    """A turn has been erased, and the task whose turn it is may have been told of it."""


class _Remembered(Model):
    turns: int
    history: ChatHistory


@dataclass(frozen=True)
class ConversationRecord:
    """A conversation's head, as it was read."""

    stored: KvEntry
    head: _Head
    unrecorded: tuple[TurnView, ChatHistory] | None = None
    """A turn that has ended and that `head` counts, although no worker has stored it yet."""

    def without_first_task(self, ended: tuple[TurnView, ChatHistory] | None) -> Self:
        """The record as it will be once that task has been skipped, or stored as this turn."""
        moved = {"open_tasks": self.head.open_tasks[1:], "turns": self.head.turns + bool(ended)}
        head = self.head.model_copy(update=moved)
        return replace(self, head=head, unrecorded=ended or self.unrecorded)

    def key(self, part: str) -> str:
        return f"{self.stored.key}.{self.head.generation}.{part}"


class Conversations:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._documents = Documents(log, streams.CONVERSATIONS)

    async def find(self, client: str, id: str) -> ConversationRecord | None:
        stored, head = await self._documents.read(f"{client}.{id}", _Head)
        return ConversationRecord(stored, head) if head else None

    async def setup(self, record: ConversationRecord) -> Setup | None:
        return (await self._documents.read(record.key("setup"), Setup))[1]

    async def history(self, record: ConversationRecord) -> ChatHistory:
        if record.unrecorded and record.head.stale:
            return history_from_turns(await self._turns(record, range(record.head.turns)))
        if record.unrecorded:
            return record.unrecorded[1]
        _, remembered = await self._documents.read(record.key("history"), _Remembered)
        return remembered.history if remembered else ChatHistory()

    async def set_up(self, client: str, id: str, setup: Setup) -> None:
        while True:
            record = await self._found_or_new(client, id)
            stored = await self._documents.bucket.get(record.key("setup"))
            if await self._documents.replace(stored, setup) and await self._move(record):
                return

    async def join(self, client: str, id: str, task_id: str, task: Task) -> None:
        """Put an admitted task at the end of the line, unless it has been there."""
        while True:
            record = await self._found_or_new(client, id)
            head = record.head
            # Only a closed task leaves the line, and then the head that was read is stale.
            in_line = task_id in head.open_tasks
            if in_line or not (await milestones(self._log, client, task_id)).open:
                return
            if await self._move(
                record,
                open_tasks=(*head.open_tasks, task_id),
                title=head.title or _title_of(task.text),
                project=task.project or head.project,
            ):
                return

    async def clear_project(self, client: str, id: str) -> None:
        """Later turns that name no project then have none."""
        while (record := await self.find(client, id)) and record.head.project:
            await self._move(record, project=None)

    async def end_turn(
        self, record: ConversationRecord, turn: TurnView, history: ChatHistory
    ) -> None:
        """Record the first open task. If the head has changed meanwhile, the caller tries again."""
        await self._documents.replace(KvEntry(record.key(f"turn.{turn.number}"), 0, b""), turn)
        stored, old = await self._documents.read(record.key("history"), _Remembered)
        if record.head.stale:
            history = history_from_turns(await self._turns(record, range(turn.number)))
        if old is None or old.turns < turn.number + record.head.stale:
            await self._documents.replace(stored, _Remembered(turns=turn.number, history=history))
        rest = record.head.open_tasks[1:]
        if not await self._move(record, turns=turn.number, open_tasks=rest, stale=False):
            _, now = await self._documents.read(record.stored.key, _Head)
            if now is None or now.generation != record.head.generation:  # It has been deleted.
                await self._documents.purge(record.key(">"))

    async def skip_turn(self, record: ConversationRecord) -> None:
        await self._move(record, open_tasks=record.head.open_tasks[1:], stale=False)

    async def erase_turn(self, client: str, id: str, task: str) -> None:
        """Forget a turn, and make the title and the history anew from the others."""
        while record := await self.find(client, id):
            head, turns = record.head, await self._turns(record, range(record.head.turns))
            for erased in (turn for turn in turns if turn.task == task):
                stored = await self._documents.bucket.get(record.key(f"turn.{erased.number}"))
                await self._documents.replace(stored, None)
            turns = [turn for turn in turns if turn.task != task]
            title = _title_of(turns[0].text) if turns else ""
            if len(turns) == head.turns:  # It was never said, and may only have given the title.
                if title == head.title or await self._move(record, title=title):
                    return
                continue
            history = _Remembered(turns=head.turns, history=history_from_turns(turns))
            stored = await self._documents.bucket.get(record.key("history"))
            if await self._documents.replace(stored, history) and await self._move(
                record, title=title, stale=bool(head.open_tasks)
            ):
                return

    async def describe(self, record: ConversationRecord) -> Conversation:
        history = await self.history(record)
        remembered = history.model_dump(include={"summary", "state"})
        return Conversation(**dict(record.head), **remembered, setup=await self.setup(record))

    async def page(self, client: str, paged: Paged) -> Page[ConversationView]:
        """The most recently active first."""
        before = int(paged.cursor) if paged.cursor else None
        heads = await self._documents.bucket.newest(f"{client}.*", paged.limit + 1, before)
        items = [await self._documents.parse(s, ConversationView) for s in heads[: paged.limit]]
        cursor = str(heads[paged.limit - 1].revision) if len(heads) > paged.limit else None
        return Page[ConversationView](items=tuple(items), next=cursor)

    async def turns(self, record: ConversationRecord, paged: Paged) -> Page[TurnView]:
        """The oldest first."""
        after = int(paged.cursor or 0)
        last = min(after + paged.limit, record.head.turns)
        items = tuple(await self._turns(record, range(after, last)))
        return Page[TurnView](items=items, next=str(last) if last < record.head.turns else None)

    async def delete(self, client: str, id: str, *, may_read: bool = True) -> bool:
        """False if there is no such conversation."""
        while True:
            record = await self._found_or_new(client, id)
            if tasks := record.head.open_tasks:
                which = f"an open task, {tasks[0]}" if may_read else "an open task"
                fix = "Cancel it, or wait until it has ended."
                raise StateConflict(f'Conversation "{id}" has {which}. {fix}')
            if not record.stored.value or await self._documents.replace(record.stored, None):
                break
        # Without a head, this finishes a delete that was cut off.
        await self._documents.purge(f"{record.stored.key}.>", before=record.stored.revision + 1)
        return bool(record.stored.value)

    async def erase_all(self, client: str) -> None:
        await self._documents.purge(f"{client}.>")

    async def _turns(self, record: ConversationRecord, places: range) -> list[TurnView]:
        """Those that have not been erased. The first turn's place is 0."""
        turns: list[TurnView] = []
        for start in range(0, len(places), _READS_AT_ONCE):
            some = places[start : start + _READS_AT_ONCE]
            reads = (self._documents.read(record.key(f"turn.{n + 1}"), TurnView) for n in some)
            turns += (turn for _, turn in await asyncio.gather(*reads) if turn)
        if record.unrecorded and (last := record.unrecorded[0]).number - 1 in places:
            return [*(turn for turn in turns if turn.number != last.number), last]
        return turns

    async def _found_or_new(self, client: str, id: str) -> ConversationRecord:
        stored, head = await self._documents.read(f"{client}.{id}", _Head)
        now = datetime.now(UTC)
        new = _Head(id=id, generation=uuid.uuid4().hex[:12], created_at=now, updated_at=now)
        return ConversationRecord(stored, head or new)

    async def _move(self, record: ConversationRecord, **changes: Any) -> bool:
        head = record.head.model_copy(update=changes | {"updated_at": datetime.now(UTC)})
        return await self._documents.replace(record.stored, head)


def _title_of(text: str) -> str:
    return shortened(" ".join(text.split()), _LONGEST_TITLE)
