"""The state of a goal's tool loop: the model's turns, and the calls that it has made."""

from dataclasses import dataclass, field, replace
from typing import Self

from shunter_schemas import ChatHistory, GoalObserved, Json, Message, ToolCall


@dataclass(frozen=True)
class ToolLoop:
    transcript: tuple[Message, ...] = ()
    """The model's turns, and the results of its calls."""
    history: ChatHistory = field(default_factory=ChatHistory)
    """The transcript as the model sees it: the older part is a summary."""
    pending: tuple[ToolCall, ...] = ()
    """The calls of the model's last turn that have no result yet. They run one at a time."""
    searched: bool = False
    """Tools have been looked up for the first pending call."""
    outdated: Json | None = None
    """The arguments for which that call was approved, before its tool changed."""
    made: tuple[ToolCall, ...] = ()
    last_change: int = 0
    """The index in `made` of the last call that changed something, and wasn't a repeat."""
    last_write: int = 0
    """The index in `made` of the last call that may have changed something."""
    unsent: ToolCall | None = None
    """The last call, if it could not reach its tool."""
    refusals: int = 0

    @property
    def iterations(self) -> int:
        """The number of turns that ended in tool calls."""
        return sum(bool(message.tool_calls) for message in self.transcript)

    @property
    def drafts(self) -> int:
        """The number of turns that ended in a result."""
        return sum(m.role == "assistant" and not m.tool_calls for m in self.transcript)

    def plus(self, message: Message) -> Self:
        transcript, history = (*self.transcript, message), self.history.plus(message)
        return replace(self, transcript=transcript, history=history)

    def with_result(self, event: GoalObserved, *, ran_a_write: bool) -> Self:
        """The loop once the first pending call has its result."""
        call, record = self.pending[0], event.deed
        is_news = record and record.outcome == "done" and not _among(call, self.made)
        wrote = ran_a_write or (record is not None and record.outcome != "rejected")
        return replace(
            self.plus(Message(role="tool", content=event.text, tool_call_id=call.id)),
            pending=self.pending[1:],
            searched=False,
            outdated=None,
            made=self.made if event.refused or event.unsent else (*self.made, call),
            unsent=call if event.unsent else None,
            last_write=len(self.made) if wrote else self.last_write,
            last_change=len(self.made) if is_news else self.last_change,
            refusals=self.refusals + event.refused,
        )

    def repeats(self, call: ToolCall, *, reads: bool) -> bool:
        """Whether the call was made before, with nothing changed since."""
        if not reads:
            return _among(call, self.made[self.last_change :])
        # A read may be made again once its result has given way to a summary.
        in_sight = [call for message in self.history.messages for call in message.tool_calls]
        answered = tuple(in_sight[: len(in_sight) - len(self.pending)])
        return _among(call, self.made[self.last_write :]) and _among(call, answered)

    def retries(self, call: ToolCall) -> bool:
        """Whether the last call was this very one, and could not reach its tool."""
        return self.unsent is not None and _among(call, (self.unsent,))


def _among(call: ToolCall, calls: tuple[ToolCall, ...]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in calls)
