"""Events in the life of a coding job."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from .approvals import Pause
from .base import Complexity, Event, Json, Model, Priority, Route, Usd, sparse, stored_as
from .failures import Failure
from .lanes import AttemptFailed, Charge, Claim, Outcome, Request, Requeued
from .tools import Edits

Step: TypeAlias = Literal["baseline", "agent", "old_tests", "broken", "verify"]
OutputKind: TypeAlias = Literal["progress", "file_read", "file_written", "command", "error"]


class CodingRequested(Request):
    """A goal has approval for a change to its project's code."""

    type = "coding.requested"

    job: str
    """The job's own lane."""
    project: str
    instructions: str
    files: tuple[str, ...] | None = None
    agent: str | None = None
    """If it names one, no other is tried."""
    verify: str | None = None
    """A command that must pass as well as the project's own."""
    branches: tuple[str, ...] = ()
    """The earlier results that it builds on."""
    complexity: Complexity = "simple"
    priority: Priority = "foreground"
    approval: str = stored_as("leave")
    """The approval's id, or `policy`."""
    binding: str | None = None
    """That of the project as the change was approved."""
    edits: Edits | None = sparse(None)
    """Set if the goal has made the change itself, so that it needs only to be verified."""
    joins: tuple[str, ...] = sparse(())
    """Set if the change is to be that of these branches together, which several goals have made."""
    unchecked: Failure | None = sparse(None)
    """Set if the goal can do no more, for this reason. Its change goes on a branch as it is."""
    changes_nothing: bool = sparse(False)
    """Set if the goal has made no change, and only asks how the check ends."""
    continues: tuple[str, ...] = sparse(())
    """The branches that may be moved on to the change, in place of making a new one."""

    @property
    def needs_an_agent(self) -> bool:
        return not (self.edits or self.joins or self.changes_nothing)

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
    """The job needs an approval: to spend, or to go to the cloud."""

    type = "coding.paused"


class CodingResumed(Requeued):
    """The job has its answer, and chooses its agent anew."""

    type = "coding.resumed"


class CodingStarted(Claim):
    """An attempt began, on a clone of its own."""

    type = "coding.started"

    job: str
    agent: str
    reason: str
    """Why this agent."""
    cloud: bool = False
    """The agent, or its model, is not on the user's own machines."""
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


class TestResults(Model):
    """What a test runner has reported."""

    __test__ = False  # pytest would collect it for its name.

    failed: tuple[str, ...]
    passed: int


class Verification(Model):
    """One run of the `verify` command."""

    command: str
    exit_code: int | None
    """None if it ran out of time."""
    output: str
    """The end of it."""
    tests: TestResults | None = sparse(None)
    """Set if it has failed, and its output names the tests that did."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0

    def fails_only_as(self, other: "Verification | None") -> bool:
        """Whether each test that fails here is known to fail in the other run too."""
        if self.tests is None or other is None or other.tests is None:
            return False
        return set(self.tests.failed) <= set(other.tests.failed)


def some_of(names: Sequence[str], most: int = 10) -> str:
    listed = ", ".join(names[:most])
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"


class CodingReport(Charge):
    """The report of one attempt. Its cost is only the sum that was billed elsewhere."""

    agent: str | None = None
    baseline: Verification | None = None
    """Before any change. Only the attempt that ran it has it."""
    old_tests: Verification | None = None
    """The project's command with the tests as they were, if the change touches any."""
    broken: Verification | None = sparse(None)
    """The project's command with the changed code broken on purpose, which it should notice."""
    verification: Verification | None = None
    url: str | None = None
    """The agent's own page about the attempt."""


class CodingRetrying(AttemptFailed, CodingReport):
    """An attempt failed, or an agent could not be used. The next one will be told why."""

    type = "coding.retrying"


class CodingCompleted(Outcome, CodingReport):
    """There is a real diff on a branch. Its `verdict` says what the check has made of it."""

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
    changed_tests: tuple[str, ...] = ()
    """The files that were put back for `old_tests`."""
    unofficial: bool = False
    """The project has no command, so `verification` is of one that a model chose."""
    unchecked: str | None = sparse(None)
    """Why the change was handed over without a check that passes."""
    progress: str | None = sparse(None)
    """Set if the check fails only in tests that failed before: what the change has achieved."""

    @property
    def only_with_own_tests(self) -> bool:
        if self.old_tests is None or self.old_tests.passed:
            return False
        return not self.old_tests.fails_only_as(self.verification)

    @property
    def goes_unnoticed(self) -> bool:
        if self.broken is None:
            return False
        after = self.verification and self.verification.tests
        return self.broken.passed or (after is not None and self.broken.tests == after)

    @property
    def verdict(self) -> str:
        """Whether the project's own check has passed, in words."""
        tests = some_of(self.changed_tests)
        if self.unchecked:
            return f"Not verified: {self.unchecked}"
        if self.verification is None:
            return "Not verified: the project has no verify command."
        if self.unofficial:
            own = f"only the model's own check, `{self.verification.command}`, has run"
            return f"Not verified: the project has no verify command, and {own}."
        if self.only_with_own_tests:
            return f"Not verified: it passes only with its own changes to the tests ({tests})."
        if self.goes_unnoticed:
            return (
                "Not verified: the check also passes with the changed code broken on purpose. "
                "No test runs that code, or the tests import an installed copy of it."
            )
        if self.progress:
            return f"Partly verified: {self.progress}"
        return f"Verified. It also passes with {tests} unchanged." if tests else "Verified."


class CodingFailed(Outcome, CodingReport):
    """The job ended without a branch."""

    type = "coding.failed"

    failure: Failure
