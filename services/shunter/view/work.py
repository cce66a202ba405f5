"""The pieces of a task's work: model calls, tool calls, coding jobs and questions to a person."""

from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from shunter.base.text import shortened
from shunter_schemas import (
    ApprovalDecided,
    ApprovalView,
    AttemptFailed,
    AttemptReport,
    Charge,
    Claim,
    CodingAdopted,
    CodingCompleted,
    CodingOutput,
    CodingQueued,
    CodingReport,
    CodingStarted,
    Envelope,
    Failure,
    LlmCompleted,
    LlmDelta,
    LlmQueued,
    LlmStarted,
    Outcome,
    Pause,
    Requeued,
    ToolCompleted,
    ToolOutput,
    Verification,
)
from shunter_schemas.views import approval_view

Activity: TypeAlias = Literal["queueing", "loading", "generating", "tool", "coding", "person"]
State: TypeAlias = Literal["waiting", "running", "completed", "failed", "cancelled", "skipped"]
Awaited: TypeAlias = Literal[
    "a GPU", "a person", "a budget", "a worker", "a model", "a coding agent", "its turn"
]

PREVIEW = 2000
"""How many characters of a tool's result are kept. Its event has the whole."""
OUTPUT_LINES = 200


class Wait(NamedTuple):
    on: Awaited
    cause: str
    expected_end: datetime | None = None

    @property
    def reason(self) -> str:
        """The cause, and the time that is left now."""
        if self.expected_end is None:
            return self.cause
        left = (self.expected_end - datetime.now(UTC)).total_seconds()
        return self.cause + (f" About {left:.0f} s." if left >= 1 else " It should end soon.")

    @property
    def headline(self) -> str:
        return f"Waiting for {self.on}."

    @property
    def told(self) -> str:
        return f"{self.headline} {self.reason}"


@dataclass(slots=True)
class Phase:
    """A stretch of time in which a piece of work did one thing."""

    activity: Activity
    began: datetime
    ended: datetime | None = None
    failed: bool = False


@dataclass(kw_only=True, eq=False)
class Part:
    """Whatever has a line of its own in a task's outline."""

    kind: ClassVar[str]

    id: str
    title: str
    state: State = "waiting"
    failure: Failure | None = None
    began: datetime | None = None
    ended: datetime | None = None
    seqs: list[int] = field(default_factory=list)
    """Its lasting events."""

    @property
    def open(self) -> bool:
        return self.state in ("waiting", "running")

    def close(self, time: datetime, failure: Failure | None = None) -> None:
        cancelled = failure is not None and failure.kind == "cancelled"
        self.state = "cancelled" if cancelled else "failed" if failure else "completed"
        self.failure, self.ended = None if cancelled else failure, time


@dataclass(kw_only=True, eq=False)
class Work(Part):
    """Something that was asked for, and takes time. Its attempts follow each other in `phases`."""

    activity: ClassVar[Activity]

    phases: list[Phase] = field(default_factory=list)
    wait: Wait | None = None
    attempt: int = 0
    failed_attempts: list[Failure] = field(default_factory=list)
    cost_usd: Decimal | None = Decimal(0)
    in_fork: bool = False

    def __post_init__(self) -> None:
        assert self.began
        self.phases.append(Phase("queueing", self.began))

    @property
    def telling(self) -> bool:
        """Whether a person who follows the task would want a line for it."""
        return True

    @property
    def reused(self) -> bool:
        """Whether its result is that of the fork's original, so that nothing ran."""
        has_result = self.state == "completed" or (self.state, self.kind) == ("failed", "tool")
        return self.in_fork and has_result and not self.attempt and self.kind != "approval"

    def add(self, envelope: Envelope) -> None:
        event, time = envelope.data, envelope.time
        if isinstance(event, Charge) and event.attempt and self.cost_usd is not None:
            self.cost_usd = None if event.cost_usd is None else self.cost_usd + event.cost_usd
        match event:
            case Claim():
                self.attempt = event.attempt
                self._enter(self.activity, time)
                self.state = "running"
            case AttemptFailed():
                self.failed_attempts.append(event.failure)
                self.phases[-1].failed = self.state == "running"
                self._enter("queueing", time)
            case Pause():
                self._enter("person", time)
            case Requeued():
                self._enter("queueing", time)
            case Outcome():
                self.close(time, getattr(event, "failure", None))

    def close(self, time: datetime, failure: Failure | None = None) -> None:
        super().close(time, failure)
        self.wait, last = None, self.phases[-1]
        last.ended, last.failed = time, self.state == "failed"

    def _enter(self, activity: Activity, time: datetime, wait: Wait | None = None) -> None:
        self.state, self.wait = "waiting", wait
        if (last := self.phases[-1]).activity != activity:
            last.ended = time
            self.phases.append(Phase(activity, time))


@dataclass(kw_only=True, eq=False)
class Call(Work):
    """A model call, with the text of its latest attempt."""

    kind = "call"
    activity = "generating"

    model: str | None = None
    cloud: bool = False
    text: str = ""
    reasoning: str = ""
    uses_tools: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0

    @property
    def telling(self) -> bool:
        return bool(self.open or self.failure or self.reasoning or (self.uses_tools and self.text))

    def add(self, envelope: Envelope) -> None:
        match event := envelope.data:
            case LlmDelta() if self.state == "running" and event.attempt == self.attempt:
                if event.channel == "reasoning":
                    self.reasoning += event.text
                elif event.channel == "answer":
                    self.text += event.text
            case LlmQueued():
                self.model = event.model
                activity: Activity = "loading" if event.cause == "loading" else "queueing"
                self._enter(activity, envelope.time, _wait_of(event, envelope.time))
            case LlmStarted():
                self.model, self.text, self.reasoning = event.model, "", ""
                self.cloud = event.cloud
            case AttemptReport():
                self._report(event)
        super().add(envelope)

    def _report(self, report: AttemptReport) -> None:
        """Deltas expire, and may be lost. The report has the whole."""
        self.model, self.reasoning = report.model or self.model, report.response.reasoning
        if usage := report.response.usage:
            self.prompt_tokens += usage.prompt_tokens
            self.completion_tokens += usage.completion_tokens
        if isinstance(report, LlmCompleted):
            self.text, self.uses_tools = report.marked_text, bool(report.tool_calls)


def _wait_of(queued: LlmQueued, time: datetime) -> Wait:
    seconds = queued.expected_wait_seconds or 0
    end = time + timedelta(seconds=seconds) if seconds >= 1 else None
    if queued.cause == "ledger_down":
        return Wait("a budget", queued.reason, end)
    for_model = queued.cause in ("rate_limit", "server_down")
    return Wait("a model" if for_model else "a GPU", queued.reason, end)


@dataclass(kw_only=True, eq=False)
class ToolRun(Work):
    kind = "tool"
    activity = "tool"

    tool: str = ""
    result: str = ""
    output: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=OUTPUT_LINES))
    """A command's latest lines."""

    def add(self, envelope: Envelope) -> None:
        if isinstance(envelope.data, ToolOutput):
            self.output.extend(("progress", line) for line in envelope.data.text.split("\n"))
        if isinstance(envelope.data, ToolCompleted):
            self.result = shortened(envelope.data.result, PREVIEW)
        super().add(envelope)


@dataclass(kw_only=True, eq=False)
class Job(Work):
    kind = "job"
    activity = "coding"

    agent: str | None = None
    output: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=OUTPUT_LINES))
    """The latest lines, each with its kind."""
    verification: Verification | None = None
    result: CodingCompleted | None = None

    def add(self, envelope: Envelope) -> None:
        match event := envelope.data:
            case CodingQueued():
                self.agent = event.agent
                self._enter("queueing", envelope.time, Wait("a coding agent", event.reason))
            case CodingStarted() if not isinstance(event, CodingAdopted):
                self.agent = event.agent
            case CodingOutput():
                self.output.extend((event.kind, line) for line in event.text.split("\n"))
            case CodingReport():
                self.verification = event.verification
                self.result = event if isinstance(event, CodingCompleted) else None
        super().add(envelope)


@dataclass(kw_only=True, eq=False)
class Ask(Work):
    """A request to a person, or a note for one."""

    kind = "approval"
    activity = "person"

    asked: Envelope
    approval: ApprovalView = field(init=False)

    def __post_init__(self) -> None:
        self.approval = approval_view(self.asked)
        self.phases.append(Phase("person", self.asked.time))
        spending = self.approval.action_type == "cloud_spend"
        self.wait = Wait("a budget" if spending else "a person", "It needs an answer.")
        if self.approval.state == "noted":
            self.close(self.asked.time)

    def add(self, envelope: Envelope) -> None:
        if isinstance(decided := envelope.data, ApprovalDecided):
            self.approval = approval_view(self.asked, envelope)
            self.close(envelope.time)
            if decided.decision in ("reject", "cancel"):
                self.state = "cancelled"
