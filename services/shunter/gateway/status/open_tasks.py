"""A client's open tasks: an index in memory, which reads only what the log has gained since."""

import asyncio
import json
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from shunter.bus import subjects
from shunter.bus.connection import REQUEST_TIMEOUT, retry_on_outage
from shunter.bus.log import Log
from shunter.bus.milestones import CLOSING
from shunter.bus.queries import Unavailable
from shunter.bus.retired import Retired
from shunter_schemas import PLAN, CodingOutput, LlmDelta, OpenTask, TaskSubmitted, TaskView

from .missing_workers import MissingWorkers

_FEW = 2000
_TEXT = 200


@dataclass
class _Followed:
    view: TaskView
    seq: int
    trail: MissingWorkers = field(default_factory=MissingWorkers)


class OpenTasks:
    """Follows which tasks are open, for one caller at a time.

    A cancelled call keeps its progress.
    """

    def __init__(self, log: Log, client: str) -> None:
        self._log = log
        self._client = client
        self._seq = 0
        self._open: dict[str, int] = {}
        """The sequence of each task's submission, in that order."""
        self._followed: dict[str, _Followed] = {}

    def __len__(self) -> int:
        return len(self._open)

    async def oldest(self, alive: Set[str]) -> tuple[OpenTask, ...]:
        """`alive` has the workers that are known to have a replica."""
        end = await self._log.end()
        if end - self._seq >= self._log.tuning.open_tasks_far_behind:
            await self._skip_to(end)
        await self._catch_up(end)
        end = self._seq  # Tasks may have come meanwhile.
        self._followed = {
            id: self._followed.get(id) or _Followed(TaskView(id=id), seq - 1)
            for id, seq in islice(self._open.items(), self._log.tuning.open_tasks_listed)
        }
        found = []
        for id, task in self._followed.items():
            if task.seq < end and not await self._still_open(task, end):
                del self._open[id]
            else:
                view = await task.trail.explain(self._log, task.view, alive)
                found.append(OpenTask(**dict(view) | {"text": view.text[:_TEXT]}))
        return tuple(found)

    async def _catch_up(self, end: int) -> None:
        async for entry in self._log.read(self._filter("task.*"), after=self._seq):
            id, type = subjects.LaneId.of(entry.subject).scope, subjects.type_of(entry.subject)
            if type == TaskSubmitted.type:
                self._open[id] = entry.seq
            elif type in CLOSING:
                self._open.pop(id, None)
            self._seq = entry.seq
        self._seq = max(self._seq, end)

    async def _skip_to(self, end: int) -> None:
        closed = [await self._tasks_with(type) for type in CLOSING]
        ids = (await self._tasks_with(TaskSubmitted.type)).difference(*closed)
        if len(ids) <= _FEW:  # Their order takes a request each, so many are better read.
            filters = {id: self._filter(TaskSubmitted.type, id) for id in ids}
            entries = await asyncio.gather(*map(self._log.first, filters.values()))
            found = sorted((e.seq, id) for id, e in zip(filters, entries, strict=True) if e)
            self._open, self._seq = {id: seq for seq, id in found}, end

    async def _tasks_with(self, type: str) -> set[str]:
        """nats-py's `stream_info` gives only the first page of subjects."""
        found: list[str] = []
        while True:
            query = json.dumps({"subjects_filter": self._filter(type), "offset": len(found)})
            ask = partial(self._log.nc.request, f"$JS.API.STREAM.INFO.{subjects.LOG}")
            reply = json.loads(
                (await retry_on_outage(partial(ask, query.encode(), REQUEST_TIMEOUT))).data
            )
            if "error" in reply:
                raise Unavailable(f"NATS can't list the log: {reply['error']['description']}.")
            found += (page := reply["state"].get("subjects", {}))
            if not page or len(found) >= reply["total"]:
                return {subjects.LaneId.of(subject).scope for subject in found}

    async def _still_open(self, task: _Followed, end: int) -> bool:
        log, id = self._log, task.view.id
        async for entry in log.read(subjects.events(self._client, id), after=task.seq):
            if subjects.type_of(entry.subject) not in (LlmDelta.type, CodingOutput.type):
                with suppress(Retired):
                    task.view = task.view.after(await log.envelope(entry))
                task.trail.add(entry)
            task.seq = entry.seq
        # It may have closed, and been removed from the log, all since the last look.
        kept = await log.count(self._filter(TaskSubmitted.type, id))
        task.seq = max(task.seq, end)
        return bool(kept and task.view.submitted_at and not task.view.closed_at)

    def _filter(self, type: str, id: str = "*") -> str:
        return subjects.events(self._client, id, PLAN.lane, type)
