"""The three ways in which a goal runs, each with the state that only it has."""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from shunter_schemas import (
    Brief,
    ChatHistory,
    Event,
    GoalDrafted,
    GoalPlanned,
    GoalReviewed,
    GoalReworked,
    HistoryCompacted,
    HistoryOverflowed,
)


@dataclass(frozen=True)
class PlannedMode:
    """A goal of a complex task: it may plan its steps, and have its result reviewed."""

    steps: tuple[str, ...] | None = None
    draft: GoalDrafted | None = None
    review: GoalReviewed | None = None
    """The latest review."""

    def after(self, event: Event) -> Self:
        match event:
            case GoalPlanned():
                return replace(self, steps=event.steps)
            case GoalDrafted():
                return replace(self, draft=event)
            case GoalReviewed():
                return replace(self, review=event)
        return self


@dataclass(frozen=True)
class DirectMode:
    """A request that is its own goal: a tool loop, and nothing else."""

    def after(self, event: Event) -> Self:
        return self


@dataclass(frozen=True)
class ChatMode:
    """A chat's turn, whose reply a validator may have to accept."""

    earlier: ChatHistory
    """The conversation before this turn."""
    unvalidated: str | None = None
    """The reply that waits for the validator."""

    def after(self, event: Event) -> Self:
        match event:
            case GoalDrafted():
                return replace(self, unvalidated=event.result)
            case GoalReworked():
                return replace(self, unvalidated=None)
            case HistoryCompacted(of="conversation") | HistoryOverflowed(of="conversation"):
                return replace(self, earlier=event.applied_to(self.earlier))
        return self


Mode: TypeAlias = PlannedMode | DirectMode | ChatMode


def mode_for(brief: Brief) -> Mode:
    if brief.chat:
        return ChatMode(brief.task.history or ChatHistory())
    return DirectMode() if brief.direct else PlannedMode()
