"""What an agent may want to do that needs somebody's leave, and what is known of its tools."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from .base import Json, Model, Usd
from .chat import ToolSpec

ActionType: TypeAlias = Literal[
    "code_change",
    "ticket_transition",
    "email_send",
    "cloud_spend",
    "delete",
    "git_push",
    "external_write",
    "schedule_create",
]
Risk: TypeAlias = Literal["safe", "medium", "high", "critical"]
Spender: TypeAlias = Literal["call", "job"]
Earlier: TypeAlias = Literal["allowed", "refused"]


class Traits(Model):
    """What a tool's server and the config say about it. None is for what nobody has said."""

    read_only: bool | None = None
    destructive: bool | None = None
    action_type: ActionType | None = None
    risk: Risk | None = None
    reversible: bool | None = None
    filled: Json = Field(default={})
    """The arguments that the system sets, or with None leaves out. No model is told of them."""

    @property
    def reads(self) -> bool:
        """The config's word outranks the server's."""
        return bool(self.read_only) and self.risk in (None, "safe") and self.action_type is None

    @property
    def safe(self) -> bool:
        return self.reads or self.risk == "safe"

    def own(self, arguments: Json) -> Json:
        """The arguments that are the model's to choose."""
        return {name: value for name, value in arguments.items() if name not in self.filled}

    def completed(self, arguments: Json) -> Json:
        """The arguments to run with."""
        return self.own(arguments) | {k: v for k, v in self.filled.items() if v is not None}


class ToolAction(Model):
    """One call of a tool that is not known to be safe."""

    kind: Literal["tool"] = "tool"
    tool: ToolSpec
    traits: Traits
    arguments: Json
    """Exactly what it will run with."""
    unknown_outcome: str | None = None
    """Set if the call has just been made: why nobody knows what came of it."""
    retry: bool = False
    """The goal has just tried this very call, and could not reach the tool."""
    earlier: Earlier | None = None
    """What came of this very call before, anywhere in the task. The approval worker sets it."""


class SpendAction(Model):
    """A model call or a coding job that is dear, or that the budget doesn't cover."""

    kind: Literal["spend"] = "spend"
    spender: Spender = "call"
    model: str
    """For a job: its agent."""
    cost_usd: Usd
    """With the longest reply that is allowed."""
    reserve_usd: Usd
    """What an allowance must cover for the call to start."""
    over_budget: bool
    allowed_usd: Usd
    """What the task had been allowed when the call was stopped."""


class Question(Model):
    """Something that only the user can say."""

    kind: Literal["question"] = "question"
    text: str


class Note(Model):
    """Something that the user should know. Nothing waits for it."""

    kind: Literal["note"] = "note"
    text: str


Action: TypeAlias = Annotated[
    ToolAction | SpendAction | Question | Note, Field(discriminator="kind")
]


class Deed(Model):
    """A call that changed something or was put to a person. A goal's retry won't make it again."""

    tool: str
    arguments: Json
    outcome: Literal["done", "rejected", "unknown"]
    told: str
    """The start of what the model heard."""
