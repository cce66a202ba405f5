"""The state of a model call, a tool call or a coding job."""

from dataclasses import dataclass, replace
from typing import Self

from shunter_schemas import (
    AttemptFailed,
    CancelAccepted,
    CancelRequested,
    Claim,
    Event,
    Outcome,
    Pause,
    Requeued,
)


@dataclass(frozen=True)
class EffectState:
    """The state of an effect's lane."""

    claim: Claim | None = None
    """The attempt that is running, as far as the log knows."""
    attempts: int = 0
    failed_attempts: tuple[AttemptFailed, ...] = ()
    requeues: int = 0
    requeued: Requeued | None = None
    """The latest one, unless something has gone wrong since."""
    pause: Pause | None = None
    """The request for approval that the effect waits on, until it is requeued."""
    cancelled: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case Claim():
                return replace(self, claim=event, attempts=event.attempt)
            case AttemptFailed():
                return replace(
                    self, claim=None, requeued=None, failed_attempts=(*self.failed_attempts, event)
                )
            case Requeued():
                return replace(self, requeued=event, requeues=event.number, pause=None)
            case Pause():
                return replace(self, pause=event)
            case CancelAccepted() | CancelRequested():
                return replace(self, cancelled=True)
            case Outcome():
                return replace(self, claim=None, closed=True)
        return self

    def count(self, kind: str) -> int:
        """How many attempts failed in this way."""
        return sum(failed_attempt.failure.kind == kind for failed_attempt in self.failed_attempts)
