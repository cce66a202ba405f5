"""The system's status, from NATS alone. However many ask, it is read about once a second."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.config.root import Config
from shunter.hosting.obstacles import obstacle_to_work
from shunter.stores import job_queue
from shunter.stores.job_queue import QueuedJob
from shunter.stores.settings_store import SettingsStore
from shunter_schemas import AgentSlots, OpenJob, Processes, WorkerView

from .open_tasks import OpenTasks
from .workers import WorkerStatus

T = TypeVar("T")


@dataclass(frozen=True)
class System:
    """The part of the status that is the same for every client."""

    workers: tuple[WorkerView, ...]
    log_bytes: int
    log_limit: int
    obstacle: str | None


class _Shared(Generic[T]):
    """One look at a time, which serves all who ask while it is fresh."""

    def __init__(self, look: Callable[[], Awaitable[T]], seconds: float) -> None:
        self._seconds = seconds
        self._look = look
        self._lock = asyncio.Lock()
        self._at = -math.inf

    async def __call__(self) -> T:
        async with self._lock:
            if time.monotonic() - self._at >= self._seconds:
                self._found = await self._look()
                self._at = time.monotonic()
            return self._found


class Overview:
    def __init__(self, log: Log, config: Config) -> None:
        self.system = _Shared(self._system, config.tuning.status_refresh)
        self.obstacle = _Shared(partial(obstacle_to_work, log), config.tuning.status_refresh)
        self._log = log
        self._config = config
        self._worker_status = WorkerStatus(log)
        self._settings = SettingsStore(log.js, config)
        self._clients: dict[str, _Shared[Processes]] = {}

    @property
    def connected(self) -> bool:
        return self._log.nc.is_connected

    async def processes(self, client: str) -> Processes:
        if client not in self._clients:
            tasks = OpenTasks(self._log, client)
            look = partial(self._processes, client, tasks)
            self._clients[client] = _Shared(look, self._config.tuning.status_refresh)
        return await self._clients[client]()

    async def _system(self) -> System:
        workers, room = await self._worker_status.take(), self._log.room
        return System(workers, await room.used(max_age=0), room.limit, await self.obstacle())

    async def _processes(self, client: str, tasks: OpenTasks) -> Processes:
        line = await job_queue.JobQueue(self._log.js).jobs()
        line.sort(key=lambda place: (not place.running, place.turn))
        agents = (await self._settings.of(client)).agents
        workers = (await self.system()).workers
        return Processes(
            tasks=await tasks.oldest(alive={worker.name for worker in workers if worker.replicas}),
            open_tasks=len(tasks),
            jobs=tuple(_job(p, line) for p in line if p.client == client),
            agents=tuple(
                AgentSlots(
                    name=name,
                    enabled=agent.enabled,
                    slots=agent.max_instances,
                    running=sum(place.running for place in line if place.agent == name),
                    waiting=sum(not place.running for place in line if place.agent == name),
                )
                for name, agent in agents.items()
            ),
            workers=workers,
        )


def _job(place: QueuedJob, line: list[QueuedJob]) -> OpenJob:
    lane, running = subjects.LaneId.of(place.job), [other for other in line if other.running]
    reason = job_queue.wait_reason(running, place) or "It is in line for a slot that is free."
    return OpenJob(
        task=lane.scope,
        job=lane.name,
        agent=place.agent,
        state="running" if place.running else "waiting",
        waiting_for=None if place.running else reason,
        priority=place.priority,
    )
