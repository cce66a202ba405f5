"""Events of the executor's effects: gathering a project's context, and tool calls."""

from .base import Json, Route
from .chat import ToolSpec
from .failures import Failure
from .lanes import Claim, Outcome, Request, Setback


class ContextRequested(Request):
    """A goal asks what its project looks like, and which tools it has."""

    type = "context.requested"

    lane: str
    project: str | None

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="context")


class ContextGathered(Outcome):
    """The project's overview and tools."""

    type = "context.gathered"

    context: str
    tools: tuple[ToolSpec, ...]


class ContextFailed(Outcome):
    """The project could not be read."""

    type = "context.failed"

    failure: Failure


class ToolRequested(Request):
    """A goal authorises one tool call, with exactly these arguments."""

    type = "tool.requested"

    call: str
    """The call's own lane."""
    project: str | None
    tool: str
    arguments: Json

    @property
    def route(self) -> Route:
        return Route(lane=self.call, queue="tools")

    @property
    def cancel_route(self) -> Route:
        """Where a cancel goes: to the decision queue, which never waits behind tools."""
        return Route(lane=self.call, queue="executor")


class ToolStarted(Claim):
    """The tool began to run."""

    type = "tool.started"

    tool: str
    idempotent: bool
    """Whether it may run again if this attempt's worker is lost."""


class ToolRetrying(Setback):
    """The tool's worker was lost, and the tool is safe to run again."""

    type = "tool.retrying"


class ToolCompleted(Outcome):
    """The tool's whole result."""

    type = "tool.completed"

    result: str


class ToolFailed(Outcome):
    """The tool was refused, or failed."""

    type = "tool.failed"

    failure: Failure
