"""What a task's triage lane knows."""

from dataclasses import dataclass, replace
from typing import Self

from shunter_schemas import CancelRequested, Event, LlmRequested, Route, TaskTriaged, TriageFailed


@dataclass(frozen=True)
class Triage:
    call: Route | None = None
    cancelling: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case LlmRequested():
                return replace(self, call=event.cancel_route)
            case CancelRequested():
                return replace(self, cancelling=True)
            case TaskTriaged() | TriageFailed():
                return replace(self, closed=True)
        return self
