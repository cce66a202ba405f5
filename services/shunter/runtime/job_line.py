"""The line of the coding jobs that run and wait. The coding worker keeps it, and others read it."""

from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter

from shunter_schemas import Model, Priority

from .buckets import Stored

KEY = "line"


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

    @property
    def turn(self) -> tuple[bool, int]:
        return self.priority == "background", self.seq

    @property
    def agent(self) -> str:
        limits = (limit.of.partition(" ") for limit in self.limits)
        return next(name for kind, _, name in limits if kind == "agent")


LINE = TypeAdapter(list[Place])


def line_in(stored: Stored) -> list[Place]:
    return LINE.validate_json(stored.value or b"[]")


def obstacle(others: Sequence[Place], place: Place) -> str | None:
    """Why the job must wait. Those before it go first, unless they can't start anyway."""
    taken = Counter(limit.of for other in others if other.running for limit in other.limits)

    def full(each: Place) -> Limit | None:
        return next((limit for limit in each.limits if taken[limit.of] >= limit.most), None)

    for other in sorted(others, key=lambda other: other.turn):
        if not other.running and other.turn < place.turn and not full(other):
            taken.update(limit.of for limit in other.limits)
    return limit.reason if (limit := full(place)) else None
