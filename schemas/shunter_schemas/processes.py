"""Views of the running system: tasks, coding jobs, agents' slots and replicas."""

from datetime import datetime
from typing import Literal

from .base import Model, Priority, Usd
from .views import TaskState


class OpenTask(Model):
    """A task that has not ended."""

    id: str
    state: TaskState
    waiting_for: str | None
    text: str
    """Its first 200 characters."""
    project: str | None
    conversation: str | None
    priority: Priority
    cost_usd: Usd | None
    submitted_at: datetime


class OpenJob(Model):
    """A coding job that has a slot, or is in line for one."""

    task: str
    job: str
    agent: str
    state: Literal["running", "waiting"]
    waiting_for: str | None
    priority: Priority


class AgentSlots(Model):
    """A coding agent's slots, counted over the jobs of all clients."""

    name: str
    enabled: bool
    slots: int
    running: int
    waiting: int


class Replica(Model):
    """A running process of a worker."""

    id: str
    """Its host and its process id, as in the `worker` of the attempts that it claims."""
    version: str
    started_at: datetime
    stalled: bool = False
    """NATS does not take its writes."""


class QueueView(Model):
    """The messages that a worker still has to act on, of all clients."""

    name: str
    waiting: int
    """Those that no replica has taken yet."""
    in_progress: int
    """Those that were taken and are not done: at work, due for a retry, or in a GPU's line."""
    waiting_since: datetime | None
    """When the oldest of the waiting ones was stored."""


class WorkerView(Model):
    """A worker, or the gateway."""

    name: str
    replicas: tuple[Replica, ...]
    backlog: int
    """All that is waiting or in progress in its queues."""
    queues: tuple[QueueView, ...]


class Processes(Model):
    """The state of the running system. The tasks and the jobs are the caller's own."""

    tasks: tuple[OpenTask, ...]
    """The oldest 100."""
    open_tasks: int
    """How many there are in all."""
    jobs: tuple[OpenJob, ...]
    agents: tuple[AgentSlots, ...]
    workers: tuple[WorkerView, ...]
