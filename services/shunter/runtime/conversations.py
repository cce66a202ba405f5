"""Where conversations are kept: apart from the log, so that they outlive their tasks' events.

    CLIENT.ID                     the head: how many turns have ended, and which tasks are open
    CLIENT.ID.GENERATION.setup
    CLIENT.ID.GENERATION.history  what the model is told, which a summary keeps small
    CLIENT.ID.GENERATION.turn.N   for export

A turn reads and writes the same few keys, however long its conversation is. Every step is safe to
repeat, and the head moves last. An id that is used again after a delete gets a new generation.
"""

import asyncio
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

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

from . import streams
from .buckets import Stored
from .documents import Documents
from .errors import Refused
from .log import Log
from .milestones import milestones
from .remembering import retold
from .text import shortened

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
class Kept:
    """A conversation's head, as it was read."""

    stored: Stored
    head: _Head

    def key(self, part: str) -> str:
        return f"{self.stored.key}.{self.head.generation}.{part}"


class Conversations:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._documents = Documents(log, streams.CONVERSATIONS)

    async def find(self, client: str, id: str) -> Kept | None:
        stored, head = await self._documents.read(f"{client}.{id}", _Head)
        return Kept(stored, head) if head else None

    async def setup(self, kept: Kept) -> Setup | None:
        return (await self._documents.read(kept.key("setup"), Setup))[1]

    async def history(self, kept: Kept) -> ChatHistory:
        _, remembered = await self._documents.read(kept.key("history"), _Remembered)
        return remembered.history if remembered else ChatHistory()

    async def set_up(self, client: str, id: str, setup: Setup) -> None:
        while True:
            kept = await self._found_or_new(client, id)
            stored = await self._documents.bucket.get(kept.key("setup"))
            if await self._documents.replace(stored, setup) and await self._move(kept):
                return

    async def join(self, client: str, id: str, task_id: str, task: Task) -> None:
        """Put an admitted task at the end of the line, unless it has been there."""
        while True:
            kept = await self._found_or_new(client, id)
            head = kept.head
            # Only a closed task leaves the line, and then the head that was read is stale.
            in_line = task_id in head.open_tasks
            if in_line or not (await milestones(self._log, client, task_id)).open:
                return
            if await self._move(
                kept,
                open_tasks=(*head.open_tasks, task_id),
                title=head.title or _title_of(task.text),
                project=task.project or head.project,
            ):
                return

    async def end_turn(self, kept: Kept, turn: TurnView, history: ChatHistory) -> None:
        """Record the first open task. If the head has changed meanwhile, the caller tries again."""
        await self._documents.replace(Stored(kept.key(f"turn.{turn.number}"), 0, b""), turn)
        stored, old = await self._documents.read(kept.key("history"), _Remembered)
        if kept.head.stale:
            history = retold(await self._turns(kept, range(turn.number)))
        if old is None or old.turns < turn.number + kept.head.stale:
            await self._documents.replace(stored, _Remembered(turns=turn.number, history=history))
        rest = kept.head.open_tasks[1:]
        if not await self._move(kept, turns=turn.number, open_tasks=rest, stale=False):
            _, now = await self._documents.read(kept.stored.key, _Head)
            if now is None or now.generation != kept.head.generation:  # It has been deleted.
                await self._documents.purge(kept.key(">"))

    async def skip_turn(self, kept: Kept) -> None:
        await self._move(kept, open_tasks=kept.head.open_tasks[1:], stale=False)

    async def erase_turn(self, client: str, id: str, task: str) -> None:
        """Forget a turn, and make the title and the history anew from the others."""
        while kept := await self.find(client, id):
            head, turns = kept.head, await self._turns(kept, range(kept.head.turns))
            for erased in (turn for turn in turns if turn.task == task):
                stored = await self._documents.bucket.get(kept.key(f"turn.{erased.number}"))
                await self._documents.replace(stored, None)
            turns = [turn for turn in turns if turn.task != task]
            title = _title_of(turns[0].text) if turns else ""
            if len(turns) == head.turns:  # It was never said, and may only have given the title.
                if title == head.title or await self._move(kept, title=title):
                    return
                continue
            history = _Remembered(turns=head.turns, history=retold(turns))
            stored = await self._documents.bucket.get(kept.key("history"))
            if await self._documents.replace(stored, history) and await self._move(
                kept, title=title, stale=bool(head.open_tasks)
            ):
                return

    async def describe(self, kept: Kept) -> Conversation:
        history = await self.history(kept)
        remembered = history.model_dump(include={"summary", "state"})
        return Conversation(**dict(kept.head), **remembered, setup=await self.setup(kept))

    async def page(self, client: str, paged: Paged) -> Page[ConversationView]:
        """The most recently active first."""
        latest = {s.key: s for s in await self._documents.bucket.changes(f"{client}.*")}
        before = int(paged.cursor) if paged.cursor else float("inf")
        heads = [stored for stored in latest.values() if stored.value and stored.revision < before]
        heads.sort(key=lambda stored: -stored.revision)
        items = [await self._documents.parse(s, ConversationView) for s in heads[: paged.limit]]
        cursor = str(heads[paged.limit - 1].revision) if len(heads) > paged.limit else None
        return Page[ConversationView](items=tuple(items), next=cursor)

    async def turns(self, kept: Kept, paged: Paged) -> Page[TurnView]:
        """The oldest first."""
        after = int(paged.cursor or 0)
        last = min(after + paged.limit, kept.head.turns)
        items = tuple(await self._turns(kept, range(after, last)))
        return Page[TurnView](items=items, next=str(last) if last < kept.head.turns else None)

    async def delete(self, client: str, id: str, *, may_read: bool = True) -> bool:
        """False if there is no such conversation."""
        while True:
            kept = await self._found_or_new(client, id)
            if tasks := kept.head.open_tasks:
                which = f"an open task, {tasks[0]}" if may_read else "an open task"
                mend = "Cancel it, or wait until it has ended."
                raise Refused(409, f'Conversation "{id}" has {which}. {mend}')
            if not kept.stored.value or await self._documents.replace(kept.stored, None):
                break
        # Without a head, this finishes a delete that was cut off.
        await self._documents.purge(f"{kept.stored.key}.>", before=kept.stored.revision + 1)
        return bool(kept.stored.value)

    async def _turns(self, kept: Kept, places: range) -> list[TurnView]:
        """Those that have not been erased. The first turn's place is 0."""
        turns: list[TurnView] = []
        for start in range(0, len(places), _READS_AT_ONCE):
            some = places[start : start + _READS_AT_ONCE]
            reads = (self._documents.read(kept.key(f"turn.{n + 1}"), TurnView) for n in some)
            turns += (turn for _, turn in await asyncio.gather(*reads) if turn)
        return turns

    async def _found_or_new(self, client: str, id: str) -> Kept:
        stored, head = await self._documents.read(f"{client}.{id}", _Head)
        now = datetime.now(UTC)
        new = _Head(id=id, generation=uuid.uuid4().hex[:12], created_at=now, updated_at=now)
        return Kept(stored, head or new)

    async def _move(self, kept: Kept, **changes: Any) -> bool:
        head = kept.head.model_copy(update=changes | {"updated_at": datetime.now(UTC)})
        return await self._documents.replace(kept.stored, head)


def _title_of(text: str) -> str:
    return shortened(" ".join(text.split()), _LONGEST_TITLE)
