"""The state of a goal's tool loop: the model's turns, and the calls that it has made."""

from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Self

from shunter.base.text import shortened
from shunter.tool_calls.arguments import describe_call
from shunter_schemas import ChatHistory, GoalObserved, Image, Json, Message, ToolCall


@dataclass(frozen=True)
class ToolLoop:
    transcript: tuple[Message, ...] = ()
    """The model's turns, and the results of its calls."""
    history: ChatHistory = field(default_factory=ChatHistory)
    """The transcript as the model sees it: the older part is a summary."""
    pending: tuple[ToolCall, ...] = ()
    """The calls of the model's last turn that have no result yet."""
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
    must_call: bool = False
    """The model's next turn is to be a tool call."""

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
        return replace(self, transcript=transcript, history=history, must_call=False)

    def with_result(self, event: GoalObserved, *, ran_a_write: bool) -> Self:
        """The loop once the first pending call has its result."""
        call, record = self.pending[0], event.record
        is_news = record and record.outcome == "done" and not _among(call, self.made)
        wrote = ran_a_write or (record is not None and record.outcome != "rejected")
        text = event.text
        images = tuple(Image(url=url, at=len(text)) for url in event.images)
        return replace(
            self._answered(Message(role="tool", content=text, tool_call_id=call.id, images=images)),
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
        """Whether the call was made before, with nothing changed by the goal since."""
        return _among(call, self.made[self.last_write if reads else self.last_change :])

    def shows(self, call: ToolCall, result: str) -> bool:
        """Whether the model can still see this very call with this very result."""
        messages = self.history.messages
        same = {c.id for message in messages for c in message.tool_calls if _among(call, (c,))}
        return any(m.tool_call_id in same and m.content == result for m in messages)

    def recap(self, length: int) -> str:
        """The calls that the model can see and their results, in about so many characters."""
        messages = self.history.messages
        calls = {call.id: call for message in messages for call in message.tool_calls}
        results = [(calls[m.tool_call_id], m.content) for m in messages if m.tool_call_id in calls]
        share = max(length // max(len(results), 1), 200)
        lines = (
            f"{shortened(describe_call(call.name, call.arguments), 200)}:\n{shortened(text, share)}"
            for call, text in results
        )
        return "\n\n".join(filter(None, [self.history.summary, *lines]))

    def _answered(self, result: Message) -> Self:
        """Results stand in the order of their calls, however they came. Ollama goes by that."""
        turn = next(each for each in reversed(self.transcript) if each.tool_calls)
        later = [call.id for call in turn.tool_calls]
        later = later[later.index(str(result.tool_call_id)) + 1 :]
        since = takewhile(lambda each: each.tool_call_id in later, reversed(self.transcript))
        if not (moved := len(list(since))):
            return self.plus(result)

        def inserted(messages: tuple[Message, ...]) -> tuple[Message, ...]:
            return (*messages[:-moved], result, *messages[-moved:])

        history = self.history.model_copy(update={"messages": inserted(self.history.messages)})
        return replace(self, transcript=inserted(self.transcript), history=history)

    def retries(self, call: ToolCall) -> bool:
        """Whether the last call was this very one, and could not reach its tool."""
        return self.unsent is not None and _among(call, (self.unsent,))


def _among(call: ToolCall, calls: tuple[ToolCall, ...]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in calls)
