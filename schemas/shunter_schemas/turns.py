"""Events of a task that is a turn in a conversation, and of any history that is summarised."""

from typing import Literal, TypeAlias

from .base import TRIAGE, Event, Route
from .conversations import ChatHistory
from .failures import Failure
from .tasks import Task

Whose: TypeAlias = Literal["conversation", "goal"]


class TurnQueued(Event):
    """The task waits for the earlier turns of its conversation."""

    type = "turn.queued"

    conversation: str

    @property
    def reason(self) -> str:
        return f'An earlier turn of conversation "{self.conversation}" has not ended.'


class TurnStarted(Event):
    """It is the task's turn."""

    type = "turn.started"

    task: Task
    """With its conversation's history."""

    @property
    def route(self) -> Route:
        return TRIAGE


class TurnAccepted(Event):
    """Triage took a turn that may need a summary before it is classified."""

    type = "turn.accepted"

    task: Task


class HistoryCompacted(Event):
    """Old messages gave way to a summary."""

    type = "history.compacted"

    of: Whose
    dropped: int
    """How many. 0 if no summary could be had, and the messages can stay for now."""
    summary: str
    failure: Failure | None = None
    """Why the model wrote none. Excerpts then stand in for it."""

    def applied_to(self, history: ChatHistory) -> ChatHistory:
        if not self.dropped:
            return history.model_copy(update={"put_off": len(history.messages)})
        kept = history.messages[self.dropped :]
        lasting = {name: getattr(history, name) for name in ("state", "attachments", "branches")}
        return ChatHistory(summary=self.summary, messages=kept, **lasting)


class HistoryOverflowed(Event):
    """A server refused a prompt as too long, so a summary is due."""

    type = "history.overflowed"

    of: Whose
    tokens: int
    """The prompt's size, as Shunter estimates it."""

    def applied_to(self, history: ChatHistory) -> ChatHistory:
        return history.model_copy(update={"too_many_tokens": self.tokens})
