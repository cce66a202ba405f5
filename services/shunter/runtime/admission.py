"""Turns a submission into a task. The gateway and triage share it."""

import hashlib
import time
from dataclasses import dataclass
from typing import Any

from shunter_schemas import (
    PLAN,
    Submission,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskSubmitted,
)

from . import streams, subjects
from .agents import offers
from .config import DEFAULT_CLIENT, Config
from .connection import persist
from .errors import Refused, suggest
from .log import Conflict, Log, seal
from .settings_store import SettingsStore
from .subjects import LaneId

_FULL = 0.8
_RECHECK_SECONDS = 1
_COPIES = 32  # About how often a task's events repeat its text.


def id_from_key(key: str) -> str:
    """The id of a task that names none: the same for every repeat of the same key."""
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]


@dataclass
class _Checked:
    """A count that is trusted for a while, as taking it is too dear to do for every task."""

    at: float = float("-inf")
    room: int = 0

    @property
    def stale(self) -> bool:
        return time.monotonic() - self.at > _RECHECK_SECONDS


class Admission:
    def __init__(self, log: Log, config: Config) -> None:
        self._log = log
        self._config = config
        self._settings = SettingsStore(log.js, config)
        self._storage = _Checked()
        self._credit: dict[str, int] = {}

    async def admit(
        self, client: str, submission: Submission, key: str, traceparent: str | None
    ) -> str:
        """Open the task's plan lane, unless it is open already, and return the task's id."""
        lane = LaneId(client, submission.task_id or id_from_key(key), PLAN.lane)
        settings = await self._settings.of(client, submission.project)
        event = TaskSubmitted(
            **submission.model_dump(exclude={"task_id", "version"}),
            settings=settings.for_task(),
            agents=offers(self._config, settings, submission.project),
        )
        try:
            self.check_names(client, submission.project)
            await self.check_storage(len(event.model_dump_json()))
            await self._check_backlog(client)
            await self._log.append(seal(event, lane, 1, self._log.source, traceparent), after=0)
        except (Conflict, Refused) as refusal:
            # A repeat gets the answer that the original got, whatever has changed since.
            earlier = await self._submitted(lane)
            if earlier is None and isinstance(refusal, Refused):
                raise
            if earlier and _asked(earlier) != _asked(event):
                raise Refused(
                    409, f'Task "{lane.scope}" exists, with another request. Use a new id or key.'
                ) from None
        return lane.scope

    async def _submitted(self, lane: LaneId) -> TaskSubmitted | None:
        entry = await self._log.first(lane.subject(TaskSubmitted.type, "*"))
        event = entry and (await self._log.envelope(entry)).data
        return event if isinstance(event, TaskSubmitted) else None

    def check_names(self, client: str, project: str | None) -> None:
        if client != DEFAULT_CLIENT:
            raise Refused(403, f'There is no client "{client}". Submit as "{DEFAULT_CLIENT}".')
        allowed = [name for name, p in self._config.projects.items() if client in p.clients]
        if project is not None and project not in allowed:
            mend = (
                suggest(project, allowed) if allowed else f"Add [projects.{project}] with a path."
            )
            raise Refused(422, f'project: client "{client}" has no project "{project}". {mend}')

    async def check_storage(self, size: int) -> None:
        """Refuse a request of `size` bytes unless what was admitted has room to finish."""
        self._storage.room -= size * _COPIES
        if self._storage.stale or self._storage.room <= 0:
            log = await persist(lambda: self._log.js.stream_info(subjects.LOG))
            bodies = await persist(lambda: self._log.js.stream_info(f"OBJ_{streams.BODIES}"))
            room = self._config.log_max_gb * streams.GB * _FULL
            self._storage = _Checked(
                time.monotonic(), int(room) - log.state.bytes - bodies.state.bytes
            )
        if self._storage.room <= 0:
            raise Refused(
                507,
                f"The log is {_FULL:.0%} full, of its limit of {self._config.log_max_gb:g} GB. "
                "Raise log_max_gb.",
            )

    async def _check_backlog(self, client: str) -> None:
        # Counting scans the client's subjects, so each count is good for a share of the room that
        # it found. Other replicas take their shares too; near the limit, every task is counted.
        if self._credit.get(client, 0) <= 0:
            limit = self._config.max_unfinished_tasks
            room = limit - await self._count(client, TaskSubmitted.type)
            for closing in (TaskCompleted, TaskFailed, TaskCancelled):
                room += await self._count(client, closing.type)
            if room <= 0:
                raise Refused(
                    429,
                    f'Client "{client}" is at the limit of {limit:,} unfinished tasks. '
                    "Try again when some have finished.",
                )
            self._credit[client] = room // 16
        self._credit[client] -= 1

    async def _count(self, client: str, type: str) -> int:
        return await self._log.count(subjects.events(client, lane=PLAN.lane, type=type))


def _asked(event: TaskSubmitted) -> Any:
    return event.model_dump(exclude={"settings", "agents"})
