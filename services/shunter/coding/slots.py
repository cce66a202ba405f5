"""How many jobs run at once, across replicas: one line in KV, changed by compare-and-set.

A job leaves the line when its lane closes. No entry expires, as a job's message is delivered
until that is done, and an attempt on Kubernetes runs on while it has no worker.
"""

from collections import Counter
from collections.abc import Sequence

from nats.js import JetStreamContext
from pydantic import TypeAdapter

from shunter.runtime import streams
from shunter.runtime.buckets import Bucket
from shunter_schemas import Model, Priority

_KEY = "line"
_LONGEST_LINE = 500
_LONG_LINE = "Many coding jobs are waiting."


class Limit(Model):
    of: str
    most: int
    reason: str
    """What a job that waits for it is told."""


class Place(Model):
    job: str
    priority: Priority
    seq: int
    limits: tuple[Limit, ...]
    running: bool = False


_LINE = TypeAdapter(list[Place])


def obstacle(others: Sequence[Place], place: Place) -> str | None:
    """Why the job must wait. Those before it go first, unless they can't start anyway."""
    taken = Counter(limit.of for other in others if other.running for limit in other.limits)

    def full(each: Place) -> Limit | None:
        return next((limit for limit in each.limits if taken[limit.of] >= limit.most), None)

    for other in sorted(others, key=_turn):
        if not other.running and _turn(other) < _turn(place) and not full(other):
            taken.update(limit.of for limit in other.limits)
    return limit.reason if (limit := full(place)) else None


def _turn(place: Place) -> tuple[bool, int]:
    return place.priority == "background", place.seq


class Slots:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.JOBS)

    async def take(self, place: Place) -> tuple[str, int] | None:
        """Swap any slot that the job has for this one; or say why it waits, behind how many."""
        while True:
            stored = await self._bucket.get(_KEY)
            line = _LINE.validate_json(stored.value or b"[]")
            others = [other for other in line if other.job != place.job]
            reason = obstacle(others, place)
            if reason and len(line) == len(others) >= _LONGEST_LINE:
                return _LONG_LINE, len(others)
            mine = place.model_copy(update={"running": reason is None})
            if mine in line or await self._bucket.replace(stored, _LINE.dump_json([*others, mine])):
                ahead = sum(_turn(other) < _turn(place) for other in others if not other.running)
                return (reason, ahead) if reason else None

    async def leave(self, job: str) -> None:
        while True:
            stored = await self._bucket.get(_KEY)
            line = _LINE.validate_json(stored.value or b"[]")
            others = [other for other in line if other.job != job]
            if others == line or await self._bucket.replace(stored, _LINE.dump_json(others)):
                return
