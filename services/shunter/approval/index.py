"""Lists approvals. The index catches up with the log for each query, so it is never behind."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from shunter.base.cancellation import stopping
from shunter.base.lru import ReadThroughCache
from shunter.base.text import shortened
from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.records import events_of
from shunter.bus.subjects import LaneId
from shunter_schemas import (
    APPROVALS,
    PLAN,
    ApprovalDecided,
    ApprovalNoted,
    ApprovalRequested,
    ApprovalState,
    ApprovalView,
    Envelope,
    Json,
    ListApprovals,
    Page,
    TaskSubmitted,
)
from shunter_schemas.views import approval_view, state_after

_PAUSE = 5
_KEPT_TASKS = 500
_LONGEST_REQUEST = 1000
_TYPES = (ApprovalRequested.type, ApprovalNoted.type, ApprovalDecided.type)


@dataclass(slots=True)
class _Item:
    """The place of an approval's events in the log."""

    task: str
    state: ApprovalState
    requested: int
    decided: int | None = None


class Index:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._items: dict[str, dict[str, _Item]] = defaultdict(dict)
        self._tasks = ReadThroughCache[Json](_KEPT_TASKS)
        self._seq = 0
        self._lock = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._lock:
            end = await self._log.end()
            anywhere = subjects.events(lane=APPROVALS.lane, type="approval.*")
            async for entry in self._log.read(anywhere, after=self._seq):
                if subjects.type_of(entry.subject) in _TYPES:
                    envelope = await self._log.envelope(entry)
                    _note(self._items[envelope.client], entry.seq, envelope)
                self._seq = entry.seq
            self._seq = max(self._seq, end)  # Spares the server a scan of all that lies between.

    async def keep_up(self) -> None:
        """Until cancelled, see to it that no query has much to catch up with."""
        while not stopping():
            await self.catch_up()
            if oldest := await self._log.first(subjects.events()):
                for items in self._items.values():
                    _forget(items, before=oldest.seq)
            await asyncio.sleep(_PAUSE)

    async def get(self, client: str, id: str) -> ApprovalView | None:
        query = ListApprovals.model_construct(client=client, id=id)
        return next(iter((await self.list(query)).items), None)

    async def list(self, query: ListApprovals) -> Page[ApprovalView]:
        """Of tasks that have left the log, approvals are found only by their id or their task."""
        await self.catch_up()
        task = query.task or (query.id or "").rpartition(".")[0]
        if task and await self._log.retired(query.client, task):
            events = await events_of(self._log, query.client, task)
            archived: dict[str, _Item] = {}
            for seq, envelope in events.items():
                _note(archived, seq, envelope)
            page, more = _page(archived, query)
            about = _about(events[min(events)]) if events else {}
            return Page[ApprovalView](items=tuple(_view(i, events, about) for i in page), next=more)
        page, more = _page(self._items[query.client], query)
        views = await asyncio.gather(*(self._view(query.client, item) for item in page))
        return Page[ApprovalView](items=tuple(filter(None, views)), next=more)

    async def _view(self, client: str, item: _Item) -> ApprovalView | None:
        item = replace(item)  # As it is now.
        try:
            entries = [await self._log.at(seq) for seq in (item.requested, item.decided) if seq]
        except LookupError:  # Its task has been purged.
            return None
        events = {entry.seq: await self._log.envelope(entry) for entry in entries}
        return _view(item, events, await self._about(LaneId(client, item.task, PLAN.lane)))

    async def _about(self, plan: LaneId) -> Json:
        """It is kept, as a task's first event may hold megabytes of attachments."""

        async def read() -> Json:
            first = await self._log.first(plan.filter)
            return _about(await self._log.envelope(first)) if first else {}

        return await self._tasks.get(plan, read)


def _about(first: Envelope) -> Json:
    if not isinstance(task := first.data, TaskSubmitted):
        return {}
    request = shortened(task.text, _LONGEST_REQUEST)
    return {"request": request, "project": task.project, "conversation": task.conversation}


def _note(items: dict[str, _Item], seq: int, envelope: Envelope) -> None:
    match event := envelope.data:
        case ApprovalRequested():
            items[event.id] = _Item(envelope.subject, "pending", seq)
        case ApprovalNoted():
            items[event.id] = _Item(envelope.subject, "noted", seq)
        case ApprovalDecided() if item := items.get(event.id):
            item.state, item.decided = state_after(event), seq


def _forget(items: dict[str, _Item], before: int) -> None:
    for id in [*takewhile(lambda id: items[id].requested < before, items)]:
        del items[id]


def _page(items: dict[str, _Item], query: ListApprovals) -> tuple[list[_Item], str | None]:
    cursor = int(query.cursor or 0)
    found: Iterable[_Item]
    if query.id is not None:
        found = [items[query.id]] if query.id in items else []
    elif query.state == "pending":
        found = (item for item in items.values() if item.requested > cursor)
    else:
        found = (i for i in reversed(items.values()) if not cursor or i.requested < cursor)
    found = (i for i in found if query.state in (None, i.state) and query.task in (None, i.task))
    page = [*islice(found, query.limit + 1)]
    return page[: query.limit], str(page[-2].requested) if len(page) > query.limit else None


def _view(item: _Item, events: Mapping[int, Envelope], about: Json) -> ApprovalView:
    decided = events[item.decided] if item.decided else None
    return approval_view(events[item.requested], decided).model_copy(update=about)
