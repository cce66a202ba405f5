"""A task that goes on from part of another's record."""

from typing import Annotated

from pydantic import ConfigDict, Field

from .base import Model


class Fork(Model):
    """A fork's origin, and the changes that it asks for."""

    task: str
    at: int
    """The last sequence of that task's events that is reused."""
    model: str | None = None
    """The model or the tier for every call that is made anew."""
    prompts: dict[str, str] = Field(default={})
    """Prompts in place of the workers' own, by name."""
    later_writes: tuple[str, ...] = ()
    """A digest of each write of the original. The fork asks before it makes one anew."""


class NewFork(Model):
    """The body of `POST /v1/tasks/{id}/fork`."""

    model_config = ConfigDict(extra="forbid")

    at: Annotated[int, Field(ge=0, lt=2**63)]
    """The sequence of one of the task's events; or 0, to reuse nothing."""
    model: str | None = None
    prompts: dict[str, str] = Field(default={})
    text: str | None = None
    """In place of the task's own."""
