"""Lists approvals. The index catches up with the log for each query, so it is never behind."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice

from shunter.runtime import subjects
from shunter.runtime.log import Log
from shunter.runtime.stopping import stopping
from shunter_schemas import (
    APPROVALS,
    ApprovalDecided,
    ApprovalNoted,
    ApprovalRequested,
    ApprovalState,
    ApprovalView,
    Assessment,
    ListApprovals,
    Page,
)

_PAUSE = 5
_TYPES = (ApprovalRequested.type, ApprovalNoted.type, ApprovalDecided.type)
_STATES: Mapping[str, ApprovalState] = {
    "approve": "approved",
    "reject": "rejected",
    "edit": "edited",
    "cancel": "cancelled",
}


@dataclass(slots=True)
class _Item:
    """Where an approval's events are in the log."""

    task: str
    state: ApprovalState
    requested: int
    decided: int | None = None


class Index:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._items: dict[str, dict[str, _Item]] = defaultdict(dict)
        self._seq = 0
        self._lock = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._lock:
            end = await self._log.end()
            anywhere = subjects.events(lane=APPROVALS.lane, type="approval.*")
            async for entry in self._log.read(anywhere, after=self._seq):
                if subjects.type_of(entry.subject) in _TYPES:
                    envelope = await self._log.envelope(entry)
                    items = self._items[envelope.client]
                    match event := envelope.data:
                        case ApprovalRequested():
                            items[event.id] = _Item(envelope.subject, "pending", entry.seq)
                        case ApprovalNoted():
                            items[event.id] = _Item(envelope.subject, "noted", entry.seq)
                        case ApprovalDecided() if item := items.get(event.id):
                            item.state, item.decided = _STATES[event.decision], entry.seq
                self._seq = entry.seq
            self._seq = max(self._seq, end)  # Spares the server a scan of all that lies between.

    async def keep_up(self) -> None:
        """Until cancelled, see to it that no query has much to catch up with."""
        while not stopping():
            await asyncio.sleep(_PAUSE)
            await self.catch_up()

    async def get(self, client: str, id: str) -> ApprovalView | None:
        await self.catch_up()
        item = self._items[client].get(id)
        return await self._view(item) if item else None

    async def list(self, query: ListApprovals) -> Page[ApprovalView]:
        await self.catch_up()
        items, cursor = self._items[query.client], int(query.cursor or 0)
        found: Iterable[_Item]
        if query.id is not None:
            found = [items[query.id]] if query.id in items else []
        elif query.state == "pending":
            found = (item for item in items.values() if item.requested > cursor)
        else:
            found = (i for i in reversed(items.values()) if not cursor or i.requested < cursor)
        found = (
            i for i in found if query.state in (None, i.state) and query.task in (None, i.task)
        )
        page = [*islice(found, query.limit + 1)]
        views = await asyncio.gather(*map(self._view, page[: query.limit]))
        more = str(page[-2].requested) if len(page) > query.limit else None
        return Page[ApprovalView](items=tuple(views), next=more)

    async def _view(self, item: _Item) -> ApprovalView:
        state, decided_seq = item.state, item.decided
        asked = await self._log.envelope(await self._log.at(item.requested))
        shown = asked.data.model_dump(include={"id", "deadline", *Assessment.model_fields})
        if decided_seq:
            decided = await self._log.envelope(await self._log.at(decided_seq))
            assert isinstance(decided.data, ApprovalDecided)
            shown |= {"decided_at": decided.time, "decided_by": decided.data.by}
            shown |= {"decision": decided.data}
        return ApprovalView(**shown, task=item.task, state=state, requested_at=asked.time)
