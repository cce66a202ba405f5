"""Keeps a growing prompt small: a conversation's, or a goal's.

Old messages are summarised many at a time, so that between two summaries a prompt only grows at its
end, and a server's prefix cache holds all but the newest messages.
"""

import sys
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from shunter.base.text import shortened
from shunter.tool_calls.arguments import describe_call
from shunter_schemas import (
    Chat,
    ChatHistory,
    Failure,
    HistoryCompacted,
    HistoryOverflowed,
    LlmCompleted,
    LlmFailed,
    Message,
    Sampling,
)
from shunter_schemas.turns import Whose

from .prompts import Prompts, recalled
from .tokens import TOO_LONG, cautious_tokens

ACTION = "summarise"
_LONGEST_SUMMARY = 6000
_EXCERPT = 200
_NO_SUMMARY = Failure(kind="unparsable", code="empty", message="The reply holds no summary.")


@dataclass(frozen=True)
class Window:
    """A history, in the prompt that it is part of."""

    of: Whose
    history: ChatHistory
    before: Chat
    """The prompt's first messages, and its tools."""
    after: tuple[Message, ...]
    context: int
    most_messages: int = sys.maxsize
    said_again: str = ""
    """What the messages hold that would have to follow a summary."""

    @property
    def chat(self) -> Chat:
        return self._with(*self.history.messages, *self.after)

    @cached_property
    def due(self) -> int:
        """How many of the oldest messages must give way to a summary now."""
        messages = self.history.messages
        long = len(messages) - self.history.put_off > self.most_messages
        if not messages or not (long or self._crowded):
            return 0
        cut = self._cut()
        # Where the rest of the prompt is what fills the context, a summary would gain nothing.
        gain = _size(messages[:cut]) - _size((Message(role="user", content=self.said_again),))
        return cut if long or gain > self._limit // 8 or self.history.too_many_tokens else 0

    def summary_request(self, prompts: Prompts) -> Chat:
        """It begins as the prompt does, so the server has the old messages in its cache."""
        ask = Message(role="user", content=prompts.text(ACTION, words=self._longest_summary // 10))
        block = self.history.messages[: self.due]
        longest = max(len(message.content) for message in block)
        # The ask and the summary need the last quarter of the context.
        while longest > _EXCERPT and cautious_tokens(self._with(*block)) > self._limit * 9 // 8:
            longest //= 2
            block = tuple(_clipped(message, longest) for message in block)
        sampling = Sampling(max_tokens=self._longest_summary // 3, think=False)
        wishes = {"tool_choice": "none", "reply_schema": None, "sampling": sampling}
        return self._with(*block, ask).model_copy(update=wishes)

    def compacted(self, reply: LlmCompleted | LlmFailed) -> HistoryCompacted:
        """The event for the reply to `summary_request`. A failed one never ends the work."""
        if self.due and isinstance(reply, LlmCompleted) and (summary := reply.text.strip()):
            return self._event(self.due, shortened(summary, self._longest_summary))
        failure = reply.failure if isinstance(reply, LlmFailed) else _NO_SUMMARY
        if self.due and self._crowded:
            return self._event(self.due, self._excerpts(), failure)
        return self._event(0, self.history.summary, failure)

    def overflowed(self, failure: Failure) -> HistoryOverflowed | None:
        """If the prompt was refused as too long, and a summary can make it shorter."""
        if failure.code != TOO_LONG or self.history.too_many_tokens:
            return None
        event = HistoryOverflowed(of=self.of, tokens=cautious_tokens(self.chat))
        return event if replace(self, history=event.applied_to(self.history)).due else None

    @property
    def _limit(self) -> int:
        return min(self.context, self.history.too_many_tokens or self.context) * 3 // 4

    @property
    def _longest_summary(self) -> int:
        """In characters."""
        return max(min(self._limit // 2, _LONGEST_SUMMARY), _EXCERPT)

    @cached_property
    def _crowded(self) -> bool:
        return cautious_tokens(self.chat, above=self._limit) > self._limit

    def _cut(self) -> int:
        """Where the messages that stay begin. No cut falls between a tool call and its result."""
        messages = self.history.messages
        if self.of == "goal":  # Its last step stays, as the model has yet to see what came of it.
            cuts = [n for n, message in enumerate(messages) if message.role == "assistant"]
        else:
            pairs = enumerate(pairwise(message.role for message in messages), start=1)
            cuts = [0, *(n for n, pair in pairs if pair == ("assistant", "user")), len(messages)]
        for cut in cuts:
            few = len(messages) - cut <= max(self.most_messages // 4, 2)
            if few and _size(messages[cut:]) <= self._limit // 6:
                return cut
        return cuts[-1]

    def _with(self, *messages: Message) -> Chat:
        summary = recalled(self.history.summary, in_goal=self.of == "goal")
        whole = (*self.before.messages, *summary, *messages)
        return self.before.model_copy(update={"messages": whole, "grows": True})

    def _excerpts(self) -> str:
        lines = "\n".join(map(_excerpt, self.history.messages[: self.due]))
        earlier = shortened(self.history.summary, self._longest_summary // 2)
        return f"{earlier}\n{lines[len(earlier) - self._longest_summary :]}".strip()

    def _event(self, count: int, summary: str, failure: Failure | None = None) -> HistoryCompacted:
        return HistoryCompacted(of=self.of, dropped=count, summary=summary, failure=failure)


def _size(messages: tuple[Message, ...]) -> int:
    return cautious_tokens(Chat(messages=messages))


def _clipped(message: Message, length: int) -> Message:
    return message.model_copy(update={"content": shortened(message.content, length)})


def _excerpt(message: Message) -> str:
    calls = (describe_call(call.name, call.arguments) for call in message.tool_calls)
    return shortened(" ".join([f"{message.role}:", *message.content.split(), *calls]), _EXCERPT)
