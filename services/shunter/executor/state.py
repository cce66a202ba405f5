"""What a goal's lane knows."""

from dataclasses import dataclass, replace
from typing import Self

from shunter_schemas import (
    Brief,
    CancelRequested,
    ContextRequested,
    Event,
    GoalAccepted,
    GoalCompleted,
    GoalFailed,
    GoalObserved,
    GoalPlanned,
    GoalPrepared,
    GoalProgress,
    LlmRequested,
    Message,
    Route,
    ToolCall,
    ToolRequested,
    ToolSpec,
)


@dataclass(frozen=True)
class GoalRun:
    lane: str
    id: str = ""
    brief: Brief | None = None
    context: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    steps: tuple[str, ...] | None = None
    transcript: tuple[Message, ...] = ()
    """The tool loop so far: the model's turns, and what its calls gave."""
    pending: tuple[ToolCall, ...] = ()
    """The calls of the model's last turn that have no result yet. They run one at a time."""
    ran: tuple[ToolCall, ...] = ()
    last_result: str | None = None
    """What the last successful tool call gave."""
    refusals: int = 0
    calls: int = 0
    awaited: LlmRequested | ToolRequested | ContextRequested | None = None
    cancelling: bool = False
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case GoalAccepted():
                return replace(self, id=event.goal, brief=event.brief)
            case ContextRequested():
                return replace(self, awaited=event)
            case GoalPrepared():
                return replace(self, awaited=None, context=event.context, tools=event.tools)
            case LlmRequested():
                return replace(self, awaited=event, calls=self.calls + 1)
            case GoalPlanned():
                return replace(self, awaited=None, steps=event.steps)
            case GoalProgress(message=turn):
                transcript = (*self.transcript, turn)
                return replace(self, awaited=None, transcript=transcript, pending=turn.tool_calls)
            case ToolRequested():
                return replace(self, awaited=event, ran=(*self.ran, self.pending[0]))
            case GoalObserved():
                result = Message(role="tool", content=event.text, tool_call_id=self.pending[0].id)
                return replace(
                    self,
                    awaited=None,
                    transcript=(*self.transcript, result),
                    pending=self.pending[1:],
                    last_result=event.text if event.succeeded else self.last_result,
                    refusals=self.refusals + event.refused,
                )
            case CancelRequested():
                return replace(self, cancelling=True)
            case GoalCompleted() | GoalFailed():
                return replace(self, closed=True)
        return self

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="executor")

    @property
    def iterations(self) -> int:
        """How many turns of the loop ended in tool calls."""
        return sum(message.role == "assistant" for message in self.transcript)

    @property
    def command_done(self) -> bool:
        """A direct command has had its one tool call."""
        return self.brief is not None and self.brief.direct and self.last_result is not None

    @property
    def cancellable(self) -> Route | None:
        """The open child, unless it is only a quick read of the project's context."""
        if isinstance(self.awaited, LlmRequested | ToolRequested):
            return self.awaited.cancel_route
        return None

    def has_run(self, call: ToolCall) -> bool:
        return any((call.name, call.arguments) == (c.name, c.arguments) for c in self.ran)
