"""The closed set of ways in which work ends badly."""

from typing import Literal, TypeAlias

from .base import Model

FailureKind: TypeAlias = Literal[
    # A model call
    "request_failed",
    "rate_limited",
    "safety_blocked",
    "unparsable",
    "preempted",
    "refused",
    "needs_approval",
    "over_budget",
    # A tool call
    "invalid_arguments",
    "tool_failed",
    "outcome_unknown",
    # A coding job
    "agent_failed",
    "broken_environment",
    # A goal or a task
    "invalid_plan",
    "iteration_limit",
    "stuck",
    "goals_failed",
    "incomplete",
    # A structured turn
    "reply_rejected",
    "timed_out",
    # Anything
    "cancelled",
    "interrupted",
    "dead_letter",
]


class Failure(Model):
    """The cause of a failure."""

    kind: FailureKind
    message: str
    """The cause, for a person or a model to read."""
    code: str | None = None
    """A finer label within the kind: `http_503`, `stalled`, `cut_off`, `empty`."""


CANCELLED = Failure(kind="cancelled", message="The task was cancelled.")
