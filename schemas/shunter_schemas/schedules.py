"""Tasks that are submitted later, or again and again."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from .base import Json, Model, Priority, Usd, sparse
from .callers import TRIGGER_PREFIX, Principal
from .ids import Id

MAX_SCHEDULED_TEXT = 32_000


class NewSchedule(Model):
    """The body of `POST /v1/schedules`."""

    model_config = ConfigDict(extra="forbid")

    text: Annotated[str, Field(pattern=r"\S", max_length=MAX_SCHEDULED_TEXT)]
    at: datetime | None = None
    """Once, at this time. Without an offset it is in `timezone`."""
    cron: Annotated[str, Field(max_length=500)] | None = None
    """Five fields, or six with seconds first."""
    timezone: Annotated[str, Field(max_length=100)] = "UTC"
    """An IANA name, such as Europe/Prague."""
    id: Annotated[Id, Field(max_length=40)] | None = None
    project: Id | None = None
    priority: Priority = "background"
    metadata: Json | None = None
    missed: Literal["all", "latest"] = "latest"
    """Which of the occurrences that fell due during an outage are run."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.at is None) == (self.cron is None):
            raise ValueError("give either at or cron")
        return self


class Schedule(NewSchedule):
    """A stored schedule."""

    model_config = ConfigDict(extra="ignore")

    id: Id
    next_at: AwareDatetime | None
    """None once it has no occurrence left."""
    last_task: str | None = None
    last_at: AwareDatetime | None = sparse(None)
    """The time at which that task was due."""
    last_error: str | None = None
    """Why the latest occurrence was refused, if it was."""
    caller: Principal | None = None
    """Whoever made it. Its tasks are theirs."""
    untrusted: bool = sparse(False)
    """Like the next two, it comes from the task that made the schedule."""
    deadline: str | None = sparse(None)
    max_cost_usd: Usd | None = sparse(None)

    @property
    def is_untrusted(self) -> bool:
        """A trigger's is, also if it was stored without the flag."""
        caller = self.caller
        by_trigger = caller and not caller.key and caller.name.startswith(TRIGGER_PREFIX)
        return self.untrusted or bool(by_trigger)
