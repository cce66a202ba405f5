"""Events in the life of a goal."""

from .actions import CallRecord, Gap
from .artifacts import Artifact
from .base import PLAN, Complexity, Event, Model, Route, Topic, sparse, stored_as
from .chat import Message
from .failures import Failure
from .replies import ReviewReply
from .tasks import GoalOutcome, Task
from .tools import Edits, Role, Toolset


class Brief(Model):
    """A goal's assignment, which is all that an executor is told."""

    task: Task
    title: str
    complexity: Complexity
    language: str
    topic: Topic = "other"
    direct: bool = False
    """The goal is the request itself, so it has no plan and no review."""
    question: bool = sparse(False)
    """Triage took the request for a simple query."""
    only_asks: bool = sparse(False)
    """Triage found that the user wants an answer, and no edit."""
    inputs: tuple[GoalOutcome, ...] = ()
    """The results of the goals that this one depends on."""
    earlier_failure: str | None = None
    """Set on the retry: why the first attempt failed."""
    earlier_records: tuple[CallRecord, ...] = stored_as("earlier_deeds", ())
    """Set on the retry: what the first attempt did, or was refused."""
    earlier_gaps: tuple[Gap, ...] = ()
    """Set on the retry: what the first attempt left undone."""
    earlier_results: str = sparse("")
    """Set on the retry: what the first attempt's tools gave."""
    edits: Edits | None = sparse(None)
    """Set on the retry: the first attempt's."""
    messages: tuple[str, ...] = sparse(())
    """What the user has added since the request."""
    later_writes: tuple[str, ...] = ()
    """In a fork: a digest of each write that the original made."""
    shared: tuple[Artifact, ...] = ()
    """What the task's other goals had found when this one started."""
    branches: tuple[str, ...] = ()
    """What the goals before this one have made of the code."""
    joins: tuple[str, ...] = sparse(())
    """Set if its only work is to make one branch of these, for which it needs no model."""
    last_attempt: bool = sparse(False)
    """If it fails, no retry will take its edits over."""
    role: Role | None = None
    alone: bool = True
    """The task has no other goal."""
    chat: bool = False
    """A chat's turn: no plan, the conversation's own prompt and tools, and a checked reply."""


class GoalStarted(Event):
    """The planner hands a goal to an executor."""

    type = "goal.started"

    goal: str
    lane: str
    attempt: int
    brief: Brief

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="executor")


class GoalAccepted(Event):
    """An executor took the goal."""

    type = "goal.accepted"

    goal: str
    brief: Brief


class GoalPrepared(Toolset, Event):
    """The goal has its project's context and its tools."""

    type = "goal.prepared"

    goal: str
    context: str


class GoalEquipped(Toolset, Event):
    """The goal has other tools from now on."""

    type = "goal.equipped"

    goal: str


class GoalPlanned(Event):
    """The goal has its steps."""

    type = "goal.planned"

    goal: str
    steps: tuple[str, ...]


class GoalProgress(Event):
    """The model chose what to do next."""

    type = "goal.progress"

    goal: str
    step: int
    of: int
    action: str
    """What the goal is doing now, for a person to read."""
    message: Message
    """The model's thought and its tool calls."""


class GoalObserved(Event):
    """The goal has the result of a tool call, as the model will see it."""

    type = "goal.observed"

    goal: str
    text: str
    succeeded: bool
    refused: bool = False
    """The call never ran: it repeats an earlier one, or names no tool."""
    unsent: bool = False
    """The tool could not be reached, so the call may be tried again."""
    record: CallRecord | None = stored_as("deed", None)
    """Set if the call changed something, or was rejected."""
    gap: Gap | None = None
    artifacts: tuple[Artifact, ...] = ()
    call: str | None = sparse(None)
    """The call's lane, if other reads ran beside it."""
    images: tuple[str, ...] = sparse(())
    edits: Edits | None = sparse(None)


class GoalDrafted(Event):
    """The model holds the goal to be reached. A check follows: a review or a validator, say."""

    type = "goal.drafted"

    goal: str
    result: str
    cut: bool = False
    """The output limit cut it off."""


class GoalReviewed(ReviewReply, Event):
    """The draft was checked."""

    type = "goal.reviewed"

    goal: str
    round: int
    failure: Failure | None = None
    """Set if no review could be had. The draft then stands."""


class GoalReworked(Event):
    """The model is told what a check found, or what the user has added, and goes on."""

    type = "goal.reworked"

    goal: str
    text: str
    heard: int = sparse(0)
    """If it passes on the user's messages: how many there have been."""
    failed_check: str | None = sparse(None)
    """If its edits have failed their verification: why."""
    must_call: bool = sparse(False)
    """The model's next turn is to be a tool call."""


class GoalVerified(Event):
    """The check of the goal's work has ended. Its edits, if it had any, are a branch now."""

    type = "goal.verified"

    goal: str
    artifacts: tuple[Artifact, ...] = ()
    gap: Gap | None = None
    feedback: str | None = sparse(None)
    """Set if some tests still fail: what the model is told, before it gives its result again."""


class GoalSteered(Event):
    """The planner passes the user's messages on to a goal that runs."""

    type = "goal.steered"

    goal: str
    lane: str
    messages: tuple[str, ...]
    """All of the task's so far."""

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="executor")


class MessagesReceived(Event):
    """A goal has the user's messages, for its next step."""

    type = "messages.received"

    messages: tuple[str, ...]


class GoalWork(Model):
    """What an attempt at a goal leaves behind."""

    artifacts: tuple[Artifact, ...] = ()
    records: tuple[CallRecord, ...] = stored_as("deeds", ())
    """The calls that changed something, or were rejected."""
    gaps: tuple[Gap, ...] = ()
    results: str = sparse("")
    """What its tools gave, in short. It is kept only for a retry or a later turn."""
    edits: Edits | None = sparse(None)
    heard: int = sparse(0)
    """How many of the user's messages its model was told."""


class GoalCompleted(GoalWork, Event):
    """The goal has its result. `gaps` says what that lacks."""

    type = "goal.completed"

    goal: str
    result: str
    said: tuple[Message, ...] = ()
    """For a chat's turn: what came between its message and its result."""

    @property
    def route(self) -> Route:
        return PLAN


class GoalFailed(GoalWork, Event):
    """An attempt at the goal failed."""

    type = "goal.failed"

    goal: str | None
    """None if the lane was cancelled before it heard of its goal."""
    failure: Failure
    answer: str = ""
    """What it had shown of the task's answer."""
    said: tuple[Message, ...] = ()
    """For a chat's turn: what came after its message."""

    @property
    def route(self) -> Route:
        return PLAN


class GoalSettled(GoalWork, Event):
    """The planner heard how an attempt at a goal ended."""

    type = "goal.settled"

    goal: str
    result: str = ""
    failure: Failure | None = None


class GoalSkipped(Event):
    """A goal will not run, because one that it depends on has no result."""

    type = "goal.skipped"

    goal: str
    because: str
