"""The state of a task's triage lane."""

from dataclasses import dataclass, replace
from typing import Self

from shunter_schemas import (
    CancelRequested,
    ChatHistory,
    Event,
    HistoryCompacted,
    HistoryOverflowed,
    LlmRequested,
    Task,
    TaskTriaged,
    TriageFailed,
    TurnAccepted,
)


@dataclass(frozen=True)
class Triage:
    turn: Task | None = None
    """The task, if it is a conversation's turn. Any other needs one call, and is not kept."""
    awaited: LlmRequested | None = None
    calls: int = 0
    cancelling: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case TurnAccepted():
                return replace(self, turn=event.task)
            case LlmRequested():
                return replace(self, awaited=event, calls=self.calls + 1)
            case HistoryCompacted() | HistoryOverflowed() if self.turn:
                history = event.applied_to(self.turn.history or ChatHistory())
                turn = self.turn.model_copy(update={"history": history})
                return replace(self, turn=turn, awaited=None)
            case CancelRequested():
                return replace(self, cancelling=True)
            case TaskTriaged() | TriageFailed():
                return replace(self, closed=True)
        return self
