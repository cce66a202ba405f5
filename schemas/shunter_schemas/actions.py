"""The actions that may need an approval, and the traits of tools."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field

from .base import Json, Model, Usd, sparse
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


class NestedArgument(Model):
    """A place inside another argument, where a tool's schema has a name that the system sets."""

    path: tuple[str | None, ...]
    """The keys that lead to it, its own name last. None stands for each item of a list."""
    always: bool = False
    """The objects around it need nothing else, so they are made if the model leaves them out."""


class Traits(Model):
    """A tool's properties, from its server and the config. None means that neither says."""

    read_only: bool | None = None
    destructive: bool | None = None
    action_type: ActionType | None = None
    risk: Risk | None = None
    reversible: bool | None = None
    filled: Json = Field(default={})
    """The arguments that the system sets, or with None leaves out. No model is told of them."""
    nested: Json = Field(default={})
    """The same for names inside other arguments, at any depth."""
    nested_at: tuple[NestedArgument, ...] = ()
    target: str | None = None
    """Where a call goes, in words for whoever approves it."""
    binding: str | None = None
    """A digest of its definition and its target. An approval is good for this one alone."""
    checked: bool = False
    """It can tell that a call won't work, so it is asked before a person is."""
    harmless: bool = sparse(False)
    """It needs approval for what it sends, but changes nothing."""
    approved_once: Literal["task", "host"] | None = sparse(None)
    """One approval stands for the rest of the task: for all such tools, or for one URL's host."""
    also_edits: bool = sparse(False)
    """Besides what its type says, it makes an edit, and so needs the approval of those too."""

    @property
    def changes_nothing(self) -> bool:
        return self.reads or self.harmless

    @property
    def reads(self) -> bool:
        """The config's word outranks the server's."""
        return bool(self.read_only) and self.risk in (None, "safe") and self.action_type is None

    @property
    def safe(self) -> bool:
        return self.reads or self.risk == "safe"

    def own(self, arguments: Json) -> Json:
        """The arguments that are the model's to choose."""
        dropped = dict.fromkeys(self.nested)
        return {k: _replaced(v, dropped) for k, v in arguments.items() if k not in self.filled}

    def completed(self, arguments: Json) -> Json:
        """The arguments to run with."""
        inner = {k: _replaced(v, self.nested) for k, v in arguments.items() if k not in self.filled}
        for place in self.nested_at:
            inner = _inserted(inner, place.path, self.nested, place.always)
        return inner | {k: v for k, v in self.filled.items() if v is not None}

    def overridden(self, arguments: Json) -> list[str]:
        """The names to which the arguments give another value than the system does."""
        return [
            *(k for k, v in self.filled.items() if arguments.get(k, v) != v),
            *(k for k, v in self.nested.items() if _replaced(arguments, {k: v}) != arguments),
        ]


def _replaced(value: Any, given: Json) -> Any:
    """The value with these keys set, or with None dropped, wherever it has them."""
    if given and isinstance(value, list):
        return [_replaced(item, given) for item in value]
    if given and isinstance(value, dict):
        kept = (key for key in value if given.get(key, "") is not None)
        return {key: given[key] if key in given else _replaced(value[key], given) for key in kept}
    return value


def _inserted(value: Any, path: tuple[str | None, ...], given: Json, always: bool) -> Any:
    key, *rest = path
    if key is None and isinstance(value, list):
        return [_inserted(item, tuple(rest), given, always) for item in value]
    if key is None or not isinstance(value, dict):
        return value
    if not rest:
        return value | {key: given[key]}
    inner = {} if always and value.get(key) is None else value.get(key)
    return value if inner is None else value | {key: _inserted(inner, tuple(rest), given, always)}


class Preview(Model):
    """What the edits of one turn of the model would do. One approval covers them all."""

    files: tuple[str, ...]
    diff: str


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
    changed: bool = False
    """The call was allowed, and then its tool's definition or target changed."""
    restored: bool = False
    """Its task was open in a backup that has been restored, so the call may have run since."""
    made_by_original: bool = False
    """Its task is a fork, whose original made this call."""
    used_by_earlier_try: bool = sparse(False)
    """Its task is another try of one that had already changed something with this tool."""
    wide_memory: bool = sparse(False)
    """It stores a memory for every goal or every project, in words that are not the user's."""
    earlier: Earlier | None = None
    """What came of this very call before, anywhere in the task. The approval worker sets it."""
    preview: Preview | None = sparse(None)


class SpendAction(Model):
    """A model call or a coding job that is expensive, or that the budget doesn't cover."""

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


class CloudAction(Model):
    """Routing would send the task's text to a model, or a coding agent, in the cloud."""

    kind: Literal["cloud"] = "cloud"
    spender: Spender = "call"
    model: str
    """For a job: its agent."""
    reason: str
    project: str | None


class Question(Model):
    """Something that only the user can say."""

    kind: Literal["question"] = "question"
    text: str


class Note(Model):
    """Something that the user should know. Nothing waits for it."""

    kind: Literal["note"] = "note"
    text: str


Action: TypeAlias = Annotated[
    ToolAction | SpendAction | CloudAction | Question | Note, Field(discriminator="kind")
]


class CallRecord(Model):
    """A call that changed something or was put to a person. A goal's retry won't make it again."""

    tool: str
    arguments: Json
    edited_from: Json | None = sparse(None)
    """The model's own arguments, if a person changed them."""
    outcome: Literal["done", "rejected", "unknown"]
    told: str
    """The start of what the model heard."""


class Gap(Model):
    """Something that was not done. Code finds these, so that no model can gloss over one."""

    text: str
    fails: bool = True
    """Whether the task is incomplete for it. It is not for what a person has declined."""
    tool: str | None = None
    arguments: Json = Field(default={})
    """With `tool`: the call that was not made, which a later one may make good."""
    turn: int = 0
    """The turn of the tool loop in which that call was chosen."""
    red_check_of: str | None = sparse(None)
    """Set if a check fails: on this version of a branch, or with "" on the unchanged project.
    A later branch has a verdict of its own, which takes this one's place."""
