"""Events of a task's approvals lane, and what a person sees and answers."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, model_validator

from .actions import Action, ActionType, Risk
from .base import APPROVALS, Event, Json, Model, Route, Usd

ApprovalState: TypeAlias = Literal[
    "pending", "approved", "rejected", "edited", "cancelled", "noted"
]
DEADLINE = "deadline"
"""Who rejects a request that nobody has answered in time."""
CLOUD_USE = "cloud_use"
"""The type of a request to send a task's text to the cloud."""

_Words: TypeAlias = Annotated[str, Field(pattern=r"\S")]


class Proposed(Model):
    """An action, with the settings that it is judged by."""

    reply_to: Route
    action: Action
    require_approval: tuple[ActionType, ...]
    timeout_seconds: float | None
    """None in the foreground, which waits for ever."""


class Proposal(Proposed, Event):
    """Asks for approval. The lane then rests until `approval.resolved`."""

    @property
    def route(self) -> Route:
        return APPROVALS


class ApprovalProposed(Proposal):
    """A goal wants to do something that may need a person."""

    type = "approval.proposed"


class Pause(Proposal):
    """An effect can't begin without approval. It holds nothing meanwhile."""

    request: int
    """The sequence of the effect's request in the log."""
    caller: Route
    """Who waits for the effect."""


class Assessment(Model):
    """The policy's assessment of an action."""

    action_type: str
    """One of those that `require_approval` lists; or `cloud_use`, `unknown_outcome`, `memory`,
    `question` or `note`."""
    risk: Risk
    reversible: bool
    description: str
    """What will happen."""
    impact: str
    details: Json
    """For a tool: its name, and its exact `arguments`. For edits also the `diff` of their turn."""


class ApprovalRequested(Assessment, Event):
    """A person must decide."""

    type = "approval.requested"

    id: str
    deadline: datetime | None
    """When it is rejected, if nobody has answered."""
    proposed: Proposed


class ApprovalNoted(Assessment, Event):
    """A note for the user."""

    type = "approval.noted"

    id: str
    proposed: Proposed


class ApprovalRestored(Event):
    """The task was open in a backup that has been restored. Any write may have run since."""

    type = "approval.restored"


class ApprovalDeferred(Event):
    """A call wants money, or the cloud, while its task is asking for that. One answer serves."""

    type = "approval.deferred"

    reply_to: Route


class Ruling(Model):
    """The decision on a proposal."""

    decision: Literal["approve", "reject", "edit", "cancel"]
    by: str
    """A person; or `policy`, `deadline`, `cancel` or `fork`."""
    reason: str | None = None
    arguments: Json | None = None
    """What may run. An edit has these, or else an instruction."""
    instruction: str | None = None
    answer: str | None = None


class ApprovalDecided(Ruling, Event):
    """The first answer to a request. The event's time is that of the decision."""

    type = "approval.decided"

    id: str
    action_type: str
    allowance_usd: Usd | None = None
    """For spending: what the task may spend from now on, besides earlier allowances."""
    for_task: bool = False
    """The tool is allowed for the rest of the task, up to this risk."""
    always: bool = False
    """The answer is to stand for later tasks."""

    @property
    def route(self) -> Route:
        # A command appends this with no message in hand that a crash would bring back.
        return APPROVALS


class ApprovalResolved(Ruling, Event):
    """Answers a proposal."""

    type = "approval.resolved"

    reply_to: Route
    id: str | None = None
    """None if nobody was asked."""
    fingerprint: str | None = None
    """Stands for the tool and the arguments of a call that may run."""

    @property
    def route(self) -> Route:
        return self.reply_to


class Answer(Model):
    """The body of `POST /v1/approvals/{id}`."""

    model_config = ConfigDict(extra="forbid")

    decision: Literal["approve", "reject", "edit"]
    """It may be left out beside an `answer`."""
    reason: str | None = None
    """The agent hears it."""
    arguments: Json | None = None
    """For an edit: all the arguments to run with."""
    instruction: _Words | None = None
    """For an edit: what the agent should change, in words."""
    answer: _Words | None = None
    """The reply to a question."""
    for_task: bool = False
    """Also allow this tool for the rest of the task."""
    always: bool = False
    """For `cloud_use`: the answer stands for the project, or for the client's tasks without one."""
    approver: Annotated[_Words, Field(max_length=200)] | None = None
    """Who decides, for the record. By default the key's name; a client's key always comes first."""

    @model_validator(mode="before")
    @classmethod
    def _an_answer_approves(cls, raw: Any) -> Any:
        return (
            {"decision": "approve", **raw} if isinstance(raw, dict) and raw.get("answer") else raw
        )

    @model_validator(mode="after")
    def _check(self) -> Self:
        changes = (self.arguments is not None) + (self.instruction is not None)
        if self.decision == "edit" and changes != 1:
            raise ValueError("an edit needs either arguments or an instruction")
        if self.decision != "edit" and changes:
            raise ValueError('arguments and an instruction go with the decision "edit"')
        if self.for_task and (self.decision == "reject" or self.instruction):
            raise ValueError("for_task goes with a call that is allowed to run")
        return self


class ApprovalView(Assessment):
    """A request or a note, and what came of it."""

    id: str
    task: str
    state: ApprovalState
    requested_at: datetime
    deadline: datetime | None = None
    decided_at: datetime | None = None
    decided_by: str | None = None
    decision: ApprovalDecided | None = None
    request: str | None = None
    """The start of its task's text."""
    project: str | None = None
    conversation: str | None = None

    @property
    def number(self) -> int:
        """Its place among its task's requests and notes, from 1."""
        return int(self.id.rpartition(".")[2])
