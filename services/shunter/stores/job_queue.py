"""The coding jobs that run and wait, across replicas: one list in KV.

A job leaves the list when its lane closes. No entry expires, as a job's message is delivered
until that is done, and an attempt on Kubernetes runs on while it has no worker.
"""

from collections import Counter
from collections.abc import Sequence

from nats.js import JetStreamContext
from pydantic import TypeAdapter

from shunter.bus import streams
from shunter.bus.buckets import Bucket, KvEntry
from shunter.bus.subjects import LaneId
from shunter_schemas import Model, Priority

_KEY = "line"
_MOST_JOBS, _PLACES_OF_EACH_CLIENT = 500, 10
_TOO_MANY = "Many coding jobs are waiting."


class Limit(Model):
    of: str
    most: int
    reason: str
    """What a job that waits for it is told."""


class QueuedJob(Model):
    job: str
    priority: Priority
    seq: int
    limits: tuple[Limit, ...]
    running: bool = False
    round: int = 0
    """Clients take turns: each has one waiting job in a round."""

    @property
    def turn(self) -> tuple[bool, int, int]:
        return self.priority == "background", self.round, self.seq

    @property
    def client(self) -> str:
        return LaneId.of(self.job).client

    @property
    def agent(self) -> str:
        limits = (limit.of.partition(" ") for limit in self.limits)
        return next(name for kind, _, name in limits if kind == "agent")


_JOBS = TypeAdapter(list[QueuedJob])


def wait_reason(others: Sequence[QueuedJob], job: QueuedJob) -> str | None:
    """Why the job must wait. Those before it go first, unless they can't start anyway."""
    taken = Counter(limit.of for other in others if other.running for limit in other.limits)

    def full(each: QueuedJob) -> Limit | None:
        return next((limit for limit in each.limits if taken[limit.of] >= limit.most), None)

    for other in sorted(others, key=lambda other: other.turn):
        if not other.running and other.turn < job.turn and not full(other):
            taken.update(limit.of for limit in other.limits)
    return limit.reason if (limit := full(job)) else None


def in_its_round(line: Sequence[QueuedJob], job: QueuedJob) -> QueuedJob:
    """A new job follows its client's earlier ones, or else joins the round that is next."""
    waiting = [other for other in line if not other.running and other.priority == job.priority]
    own = [other for other in waiting if other.client == job.client]
    rounds = (
        [other.round for other in line if other.job == job.job]
        or [other.round for other in own if other.seq > job.seq]
        or ([max(other.round for other in own) + 1] if own else [o.round for o in waiting])
    )
    return job.model_copy(update={"round": min(rounds, default=0)})


class JobQueue:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.JOBS)

    async def jobs(self) -> list[QueuedJob]:
        return _parsed(await self._bucket.get(_KEY))

    async def take(self, job: QueuedJob) -> tuple[str, int] | None:
        """Swap any slot that the job has for this one; or say why it waits, behind how many."""
        while True:
            stored = await self._bucket.get(_KEY)
            jobs = _parsed(stored)
            others = [other for other in jobs if other.job != job.job]
            mine = in_its_round(jobs, job)
            reason = wait_reason(others, mine)
            has_many = sum(other.client == job.client for other in others) >= _PLACES_OF_EACH_CLIENT
            if reason and has_many and len(jobs) == len(others) >= _MOST_JOBS:
                return _TOO_MANY, len(others)
            mine = mine.model_copy(update={"running": reason is None})
            if mine in jobs or await self._bucket.replace(stored, _JOBS.dump_json([*others, mine])):
                ahead = sum(other.turn < mine.turn for other in others if not other.running)
                return (reason, ahead) if reason else None

    async def release(self, job: str) -> None:
        while True:
            stored = await self._bucket.get(_KEY)
            jobs = _parsed(stored)
            others = [other for other in jobs if other.job != job]
            if others == jobs or await self._bucket.replace(stored, _JOBS.dump_json(others)):
                return


def _parsed(stored: KvEntry) -> list[QueuedJob]:
    return _JOBS.validate_json(stored.value or b"[]")
