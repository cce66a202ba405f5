"""The structured replies that prompts ask for. Each goes to the model as a JSON schema."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Complexity, Intent, Model, Topic

TaskKind: TypeAlias = Literal["simple_query", "direct_command", "complex_task"]


class TriageReply(Model):
    """How to handle a request."""

    kind: TaskKind
    complexity: Complexity
    language: Annotated[str, Field(max_length=64)]
    """The language that the request is written in."""
    wants: Intent | None = None
    """Whether the user asks for files to be changed. A question about code does not."""
    topic: Topic = "other"


class Goal(Model):
    """One part of a task."""

    id: str
    title: str
    depends_on: tuple[str, ...]
    """The ids of the goals whose results this one needs."""
    complexity: Complexity
    topic: Topic = "other"
    role: str = "general"


class DecomposeReply(Model):
    """A task, split into goals."""

    goals: tuple[Goal, ...]


class PlanReply(Model):
    """How to reach a goal."""

    steps: tuple[str, ...]


class ReviewReply(Model):
    """Whether a goal's result will do."""

    complete: bool
    missing: tuple[str, ...]
    """What the goal still lacks."""
    violations: tuple[str, ...] = ()
    """Constraints that it breaks, and claims that have no evidence."""
