"""Events of the executor's effects: gathering a project's context, and tool calls."""

from pydantic import Field

from .actions import Preview, Traits
from .artifacts import Artifact
from .attachments import Attachment
from .base import Event, Json, Model, Route, sparse, stored_as
from .chat import ToolCall, ToolSpec
from .failures import Failure
from .lanes import AttemptFailed, Claim, Outcome, Request, Requeued

COMMIT_MESSAGE = "commit_message"
"""The argument with which any edit describes the whole change."""
KEEP_CHANGES = "keep_changes"
"""The argument with which a command is an edit."""
NETWORK = "network"
"""The argument with which a command reaches the internet."""
RUN_COMMAND = "run_command"
USUAL_LIMIT = 12_000


class Role(Model):
    """The prompt, the tools and the tier with which an agent works on a goal."""

    name: str
    description: str
    """Tells the planner when to pick it."""
    prompt: str
    tools: tuple[str, ...] = ("*",)
    """Patterns for the names of the tools that it may use."""
    read_only: bool = False
    """Of those, it gets only the ones that need no approval."""
    tier: str | None = None


class Toolset(Model):
    """A goal's tools."""

    tools: tuple[ToolSpec, ...]
    """Those that the model is told of."""
    traits: dict[str, Traits] = Field(default={})
    """By the tool's name. A tool without any is one of Shunter's own, and safe."""
    others: tuple[str, ...] = ()
    """The names of those that it may use too, but that are left out to save context."""
    found: tuple[str, ...] = ()
    """After a search: the ones that match."""
    validator: ToolSpec | None = None
    may_verify: bool = sparse(False)
    """The project has a check, which needs no approval to run."""


class Edits(Model):
    """A goal's changes to the code that are not verified yet, as commits in the mirror."""

    base: str
    commit: str
    message: str | None = sparse(None)
    """The model's own commit message for them."""


class ToolSearch(Model):
    """A goal's wish for tools that it was not offered."""

    query: str
    offered: tuple[str, ...]


class ContextRequested(Request):
    """A goal asks what its project looks like, and which tools it has."""

    type = "context.requested"

    lane: str
    project: str | None
    about: str = ""
    """What the goal is about, to choose its tools and memories by."""
    role: Role | None = None
    alone: bool = True
    """The task has no other goal."""
    search: ToolSearch | None = None
    """If set, only tools are wanted."""
    chat: bool = False
    """Only the role's tools are wanted, and none that every goal has."""
    validator: str | None = None
    branches: tuple[str, ...] = ()
    """If there are any, the project is read as they leave it."""
    attachments: tuple[Attachment, ...] = sparse(())
    limit: int = sparse(USUAL_LIMIT)
    """As for a tool's result."""

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="context")


class ContextGathered(Toolset, Outcome):
    """The project's overview and tools."""

    type = "context.gathered"

    context: str


class ContextFailed(Outcome):
    """The project could not be read."""

    type = "context.failed"

    failure: Failure


class CheckRequested(Request):
    """A goal asks whether a call could work, before a person is asked to approve it."""

    type = "check.requested"

    lane: str
    project: str | None
    tool: str
    arguments: Json
    branches: tuple[str, ...] = sparse(())
    edits: tuple[ToolCall, ...] = sparse(())
    """The calls to make a preview of: this one, and the later edits of its turn."""

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="context")


class CheckCompleted(Outcome):
    """The tool has looked at the arguments, and done nothing."""

    type = "check.completed"

    problem: str | None = None
    """Why the call can't work."""
    details: str | None = sparse(None)
    """What whoever approves it should know."""
    preview: Preview | None = sparse(None)


class ToolRequested(Request):
    """A goal authorises one tool call, with exactly these arguments."""

    type = "tool.requested"

    call: str
    """The call's own lane."""
    project: str | None
    tool: str
    arguments: Json
    approval: str | None = stored_as("leave", None)
    """The approval's id, or `policy`. Without approval, only a safe tool runs."""
    binding: str | None = None
    """That of the tool as it was approved."""
    branches: tuple[str, ...] = ()
    """If there are any, the project is read as they leave it. The last may be a commit."""
    attachments: tuple[Attachment, ...] = sparse(())
    limit: int = sparse(USUAL_LIMIT)
    """How many characters of its result the model will see."""
    patience: float | None = sparse(None)
    """How many seconds a question of the tool's may wait for its answer."""

    @property
    def route(self) -> Route:
        return Route(lane=self.call, queue="commands" if self.tool == RUN_COMMAND else "tools")

    @property
    def cancel_route(self) -> Route:
        """Where a cancel goes: to the decision queue, which never waits behind tools."""
        return Route(lane=self.call, queue="executor")


class ToolQueued(Requeued):
    """The client has its share of slots at this tool's server, so the call waits in their queue."""

    type = "tool.queued"


class ToolStarted(Claim):
    """The tool began to run."""

    type = "tool.started"

    tool: str
    idempotent: bool
    """Whether it may run again if this attempt's worker is lost."""


class ToolRetrying(AttemptFailed):
    """The tool's worker was lost, and the tool is safe to run again."""

    type = "tool.retrying"


class ToolCompleted(Outcome):
    """The tool's whole result."""

    type = "tool.completed"

    result: str
    artifacts: tuple[Artifact, ...] = ()
    cached: bool = False
    images: tuple[str, ...] = sparse(())
    """As `data:` URLs."""
    edits: Edits | None = sparse(None)


class ToolOutput(Event):
    """Lines that a running command has written."""

    type = "tool.output"

    call: str
    attempt: int
    text: str
    position: int
    """How far into the output this reaches."""


class ToolFailed(Outcome):
    """The tool was refused, or failed."""

    type = "tool.failed"

    failure: Failure
