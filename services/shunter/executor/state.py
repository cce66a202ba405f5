"""What a goal's lane knows."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from shunter_schemas import (
    APPROVALS,
    ApprovalProposed,
    Artifact,
    Brief,
    CancelRequested,
    CodingRequested,
    ContextRequested,
    Deed,
    Equipment,
    Event,
    GoalAccepted,
    GoalCompleted,
    GoalDrafted,
    GoalEquipped,
    GoalFailed,
    GoalObserved,
    GoalPlanned,
    GoalPrepared,
    GoalProgress,
    GoalReviewed,
    GoalReworked,
    LlmRequested,
    Message,
    Route,
    ToolCall,
    ToolRequested,
    ToolSpec,
    Traits,
)
from shunter_schemas.artifacts import branches_among, merged

from .tools import READS

Running: TypeAlias = ToolRequested | CodingRequested


@dataclass(frozen=True)
class GoalRun:
    lane: str
    id: str = ""
    brief: Brief | None = None
    context: str | None = None
    equipment: Equipment = field(default_factory=lambda: Equipment(tools=()))
    steps: tuple[str, ...] | None = None
    awaited: LlmRequested | Running | ContextRequested | ApprovalProposed | None = None
    cancelling: bool = False
    closed: bool = False

    # What names the next child's lane.
    calls: int = 0
    tool_runs: int = 0
    jobs: int = 0
    searches: int = 0

    transcript: tuple[Message, ...] = ()
    """The tool loop so far: the model's turns, and what its calls gave."""
    pending: tuple[ToolCall, ...] = ()
    """The calls of the model's last turn that have no result yet. They run one at a time."""
    searched: bool = False
    """Tools have been looked up for the first pending call."""
    made: tuple[ToolCall, ...] = ()
    last_change: int = 0
    """The place in `made` of the last call that changed something, and wasn't a repeat."""
    last_write: int = 0
    """The place in `made` of the last call that may have changed something."""
    unsent: ToolCall | None = None
    """The last call, if it could not reach its tool."""
    last_result: str | None = None
    """What the last tool that ran, and succeeded, gave."""
    refusals: int = 0
    errors: int = 0
    deeds: tuple[Deed, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    draft: str | None = None
    review: GoalReviewed | None = None
    """The latest one."""
    reviewing: bool = False
    """There is a draft that the model has not been sent back to work on."""

    def after(self, event: Event) -> Self:
        match event:
            case GoalAccepted():
                return replace(self, id=event.goal, brief=event.brief)
            case ContextRequested():
                return replace(self, awaited=event, searches=self.searches + bool(event.search))
            case GoalPrepared():
                return replace(self, awaited=None, context=event.context, equipment=event)
            case GoalEquipped():
                return replace(self, awaited=None, equipment=event, searched=True)
            case LlmRequested():
                return replace(self, awaited=event, calls=self.calls + 1)
            case GoalPlanned():
                return replace(self, awaited=None, steps=event.steps)
            case GoalProgress(message=turn):
                return replace(self._said(turn), pending=turn.tool_calls)
            case ApprovalProposed():
                return replace(self, awaited=event)
            case ToolRequested():
                return replace(self, awaited=event, tool_runs=self.tool_runs + 1)
            case CodingRequested():
                return replace(self, awaited=event, jobs=self.jobs + 1)
            case GoalObserved():
                return self._observed(event)
            case GoalDrafted(result=draft):
                said = self._said(Message(role="assistant", content=draft))
                return replace(said, draft=draft, reviewing=True)
            case GoalReviewed():
                return replace(self, awaited=None, review=event)
            case GoalReworked():
                return replace(
                    self._said(Message(role="user", content=event.text)), reviewing=False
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
    def tools(self) -> tuple[ToolSpec, ...]:
        return self.equipment.tools

    @property
    def branches(self) -> tuple[str, ...]:
        """The changes to the code that the goal reads, and builds on."""
        return (*(self.brief.branches if self.brief else ()), *branches_among(self.artifacts))

    @property
    def iterations(self) -> int:
        """How many turns of the loop ended in tool calls."""
        return sum(bool(message.tool_calls) for message in self.transcript)

    @property
    def drafts(self) -> int:
        return sum(m.role == "assistant" and not m.tool_calls for m in self.transcript)

    @property
    def command_done(self) -> bool:
        """A direct command has had its one tool call."""
        return self.brief is not None and self.brief.direct and self.last_result is not None

    @property
    def cancellable(self) -> Route | None:
        """The open child, unless it is only a read of the goal's context."""
        if isinstance(self.awaited, LlmRequested | Running):
            return self.awaited.cancel_route
        return APPROVALS if isinstance(self.awaited, ApprovalProposed) else None

    def spec_of(self, tool: str) -> ToolSpec | None:
        return next((spec for spec in self.tools if spec.name == tool), None)

    def traits_of(self, tool: str) -> Traits:
        return self.equipment.traits.get(tool, READS)

    def repeats(self, call: ToolCall) -> bool:
        """Whether the call was made before, with nothing changed since."""
        since = self.last_write if self.traits_of(call.name).reads else self.last_change
        return _among(call, self.made[since:])

    def retries(self, call: ToolCall) -> bool:
        """Whether the last call was this very one, and could not reach its tool."""
        return self.unsent is not None and _among(call, (self.unsent,))

    def _said(self, message: Message) -> Self:
        return replace(self, awaited=None, transcript=(*self.transcript, message))

    def _observed(self, event: GoalObserved) -> Self:
        call, deed = self.pending[0], event.deed
        is_news = deed and deed.outcome == "done" and not _among(call, self.made)
        ran = event.succeeded and isinstance(self.awaited, Running)
        wrote = isinstance(self.awaited, Running) and not self.traits_of(call.name).reads
        wrote = wrote or (deed is not None and deed.outcome != "rejected")
        by_a_person = isinstance(self.awaited, ApprovalProposed)
        return replace(
            self._said(Message(role="tool", content=event.text, tool_call_id=call.id)),
            pending=self.pending[1:],
            searched=False,
            made=self.made if event.refused or event.unsent else (*self.made, call),
            unsent=call if event.unsent else None,
            last_write=len(self.made) if wrote else self.last_write,
            last_change=len(self.made) if is_news else self.last_change,
            last_result=event.text if ran else self.last_result,
            refusals=self.refusals + event.refused,
            errors=self.errors + (not event.succeeded and not by_a_person),
            deeds=(*self.deeds, deed) if deed else self.deeds,
            artifacts=merged([*self.artifacts, *event.artifacts]),
        )


def _among(call: ToolCall, calls: tuple[ToolCall, ...]) -> bool:
    return any((call.name, call.arguments) == (other.name, other.arguments) for other in calls)
