"""Events in the life of a model call."""

from typing import Literal, TypeAlias

from .approvals import Pause
from .base import Complexity, Event, Json, Model, Priority, Route, Topic, Usd, sparse
from .callers import Attribution, Principal
from .chat import Chat, Response, ToolCall
from .failures import Failure
from .lanes import AttemptFailed, Charge, Claim, Outcome, Request, Requeued

Channel: TypeAlias = Literal["answer", "reasoning", "internal"]
WaitCause: TypeAlias = Literal[
    "slot", "memory", "held", "swap", "loading", "server_down", "rate_limit", "ledger_down"
]

PROGRAM_TURN = "turn"
"""The action, and the route, of a call that stands for a program's turn on its GPU."""


class BatchLine(Model):
    """The line of a batch that a call answers."""

    id: str
    line: int
    is_followed: bool
    """Whether the batch will send another line for this model when this one has ended."""


class OutsideCall(Model):
    """A call from the model endpoints. Its body and its reply travel outside the log."""

    id: str
    """What the ids in a translated reply are made of."""
    api: str
    """Its route, as the model's server would name it: `chat/completions`, `api/chat`."""
    gateway: str
    """The subject on which its gateway gives the body, takes the reply and renews its lease."""
    caller: Principal | None = None
    """None for a coding agent, whose caller is its task's."""
    headers: dict[str, str] = sparse({})
    """Those that go on to a server of the same protocol."""
    untranslatable: str | None = sparse(None)
    """Why only a server of the same protocol can take it."""
    textless: bool = sparse(False)
    """No event has its prompt or its reply."""
    load_options: dict[str, int | bool] = sparse({})
    """Those of Ollama's options that decide how the model is loaded, such as `num_ctx`."""
    keep_seconds: float | None = sparse(None)
    """Its `keep_alive`, which is below 0 for ever."""
    peer: tuple[str, int] | None = sparse(None)
    """The address and port that it comes from, if the config has programs whose jobs may call."""
    batch: BatchLine | None = sparse(None)
    direct: bool = sparse(False)
    """A worker took the call straight from the gateway, and stored this event while it ran."""


class Continuation(Model):
    """Names the earlier event of the same scope with whose chat a stored event's chat begins."""

    seq: int
    """That event's sequence in the log."""
    messages: int
    """So many of its messages come first. They are left out of this event's chat."""
    tools: bool
    """Whether this event's chat has its tools too, and leaves them out."""


class LlmRequested(Request):
    """A lane asks for a model call."""

    type = "llm.requested"
    version = 2

    call: str
    """The call's own lane."""
    action: str
    """What the call is for: the name of its prompt."""
    chat: Chat
    channel: Literal["answer", "internal"] = "internal"
    """Whether the reply is the task's answer."""
    priority: Priority = "foreground"
    complexity: Complexity = "simple"
    topic: Topic = "other"
    model: str | None = None
    """A model or a tier that the caller insists on. Without one, the call is routed."""
    tier: str | None = None
    """A tier that the caller prefers. The other rules of routing still apply."""
    project: str | None = None
    agent: str | None = None
    """Whom the cost is booked to. Without one, it is the worker that asks."""
    job: str | None = None
    """The lane of the coding job whose agent makes the call."""
    unattended: bool = False
    """Although it is in a task, nobody is asked for an approval."""
    outside: OutsideCall | None = sparse(None)
    continues: Continuation | None = sparse(None)
    """Set only on the bus. Over HTTP, and in an export, the chat is whole."""

    @classmethod
    def upgrade(cls, version: int, data: Json) -> Json:
        return data  # The chat of version 1 is always whole.

    @property
    def route(self) -> Route:
        return Route(lane=self.call, queue="calls")

    @property
    def cancel_route(self) -> Route:
        """Where a cancel goes: to the decision queue, which never waits behind calls."""
        return Route(lane=self.call, queue="llm")


class Routing(Model):
    """The model that serves a call, and the reason."""

    model: str
    """The model's name in the config."""
    tier: str | None = None
    reason: str = ""
    cloud: bool = False
    """The model is not on the user's own machines."""


class LlmRouted(Requeued, Routing):
    """The call goes to the queue of its model's GPU."""

    type = "llm.routed"


class LlmPaused(Pause):
    """The call needs an approval: to spend, or to go to the cloud."""

    type = "llm.paused"


class LlmResumed(Requeued):
    """The call has its answer, and is routed anew."""

    type = "llm.resumed"


class Wait(Model):
    """The reason that a call has not started."""

    cause: WaitCause
    reason: str
    """The cause, for a person to read."""
    position: int | None = None
    """Its place in the GPU's queue, from 1."""
    expected_wait_seconds: float | None = None
    """None if nobody can tell."""


class LlmQueued(Wait, Event):
    """The call has to wait. Another follows if the cause changes."""

    type = "llm.queued"

    call: str
    model: str
    gpu: str | None = None


class LlmStarted(Claim, Routing, Attribution):
    """An attempt began."""

    type = "llm.started"
    version = 3

    action: str
    model_id: str
    temperature: float | None
    max_output_tokens: int | None
    """None, here and for the temperature, leaves it to the model."""
    free: bool
    """Whether the model costs nothing, so that even a lost attempt has a known cost."""
    reserved_usd: Usd | None = None
    """The worst case, which the ledger holds back until the attempt ends."""
    chat: Chat
    """What was sent: with repair turns, and with tools as a schema where the model needs that."""
    outside: bool = sparse(False)
    priority: Priority | None = sparse(None)
    """That of an outside call, whose request may not be in the log."""
    ignored: tuple[str, ...] = sparse(())
    """The fields of an outside call that the model's server was not given."""
    continues: Continuation | None = sparse(None)
    """Set only on the bus. Over HTTP, and in an export, the chat is whole."""

    @classmethod
    def upgrade(cls, version: int, data: Json) -> Json:
        return data  # Version 1 always has a temperature and a limit, and up to 2 a whole chat.


class LlmDelta(Event):
    """Some more text. It expires; the call's closing event has the whole."""

    type = "llm.delta"

    call: str
    attempt: int
    """A new attempt replaces the text of earlier ones."""
    channel: Channel
    text: str


class AttemptReport(Charge):
    """The response and the cost of one attempt at a model call."""

    model: str | None = None
    tier: str | None = None
    response: Response = Response()
    chose_by_schema: bool = sparse(False)
    """The response is a choice of tool in JSON, so its text is no part of any answer."""
    duration_ms: int | None = None


class LlmRetrying(AttemptFailed, AttemptReport):
    """An attempt failed; the call will be retried, or the model asked to repair its reply."""

    type = "llm.retrying"


class LlmCompleted(Outcome, AttemptReport):
    """The call has a checked reply."""

    type = "llm.completed"

    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    parsed: Json | None = None
    """The structured reply, valid against the request's schema."""
    cut: bool = False
    """The text was cut off by the output limit."""

    @property
    def marked_text(self) -> str:
        """The text, with a note if it was cut off."""
        return f"{self.text}\n\n[Cut off by the model's output limit.]" if self.cut else self.text


class LlmFailed(Outcome, AttemptReport):
    """The call failed for good."""

    type = "llm.failed"

    failure: Failure
