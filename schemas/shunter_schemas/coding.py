"""Events in the life of a coding job."""

from typing import Literal, TypeAlias

from .approvals import Pause
from .base import Complexity, Event, Json, Model, Priority, Route, Usd
from .failures import Failure
from .lanes import Charge, Claim, Handover, Outcome, Request, Setback

Step: TypeAlias = Literal["baseline", "agent", "verify"]
OutputKind: TypeAlias = Literal["progress", "file_read", "file_written", "command", "error"]


class CodingRequested(Request):
    """A goal has leave for a change to its project's code."""

    type = "coding.requested"

    job: str
    """The job's own lane."""
    project: str
    instructions: str
    files: tuple[str, ...] | None = None
    agent: str | None = None
    """If it names one, no other is tried."""
    verify: str | None = None
    """Stands in for the project's command."""
    branches: tuple[str, ...] = ()
    """The earlier results that it builds on."""
    complexity: Complexity = "simple"
    priority: Priority = "foreground"
    leave: str
    """The approval's id, or `policy`."""

    @property
    def arguments(self) -> Json:
        """Those of the call to `change_code`."""
        given = {"instructions", "files", "agent", "verify"}
        return self.model_dump(mode="json", include=given, exclude_none=True)

    @property
    def route(self) -> Route:
        return Route(lane=self.job, queue="jobs")

    @property
    def cancel_route(self) -> Route:
        """Where a cancel goes: to the decision queue, which never waits behind jobs."""
        return Route(lane=self.job, queue="coding")


class CodingQueued(Event):
    """The job has to wait. Another follows if the reason changes."""

    type = "coding.queued"

    job: str
    agent: str
    reason: str


class CodingPaused(Pause):
    """An agent that bills elsewhere needs leave to spend."""

    type = "coding.paused"


class CodingResumed(Handover):
    """The job has its answer, and chooses its agent anew."""

    type = "coding.resumed"


class CodingStarted(Claim):
    """An attempt began, on a clone of its own."""

    type = "coding.started"

    job: str
    agent: str
    reason: str
    """Why this agent."""
    runner: str
    project: str
    priority: Priority
    model: str | None
    """The model in the config that serves its calls. None if the agent bills elsewhere."""
    base: str
    """The commit that it starts from."""
    branch: str
    deadline_seconds: float
    reserved_usd: Usd | None = None
    """What the ledger holds back for an agent that bills elsewhere."""
    token_digests: tuple[str, ...] = ()
    """The SHA-256 of each token that may call the model while this attempt is open."""


class CodingAdopted(CodingStarted):
    """A worker took over an attempt that has outlived its first worker."""

    type = "coding.adopted"


class CodingOutput(Event):
    """Something that an agent, or the `verify` command, said or did."""

    type = "coding.output"

    job: str
    attempt: int
    agent: str
    step: Step
    kind: OutputKind
    text: str
    """For a file its path, and for a command its line."""
    position: int
    """How far into the step's output this reaches. 0 is before it."""


class Verification(Model):
    """One run of the `verify` command."""

    command: str
    exit_code: int | None
    """None if it ran out of time."""
    output: str
    """The end of it."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class CodingReport(Charge):
    """What one attempt came to. Its cost is what was billed elsewhere: model calls have theirs."""

    agent: str | None = None
    baseline: Verification | None = None
    """Before any change. Only the attempt that ran it has it."""
    verification: Verification | None = None
    url: str | None = None
    """The agent's own page about the attempt."""


class CodingRetrying(Setback, CodingReport):
    """An attempt failed, or an agent could not be used. The next one will be told why."""

    type = "coding.retrying"


class CodingCompleted(Outcome, CodingReport):
    """There is a real diff on a branch, and `verify` passes if there is such a command."""

    type = "coding.completed"

    repository: str
    """The path of the mirror that holds the branch."""
    branch: str
    base: str
    commit: str
    files: tuple[str, ...]
    diff: str
    remark: str | None = None
    """What the user should know about the starting point."""


class CodingFailed(Outcome, CodingReport):
    """The job ended without a branch."""

    type = "coding.failed"

    failure: Failure
