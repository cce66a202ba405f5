"""What a goal's lane knows."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from shunter.runtime.gaps import left_after
from shunter.runtime.json_schema import without
from shunter_schemas import (
    APPROVALS,
    ApprovalProposed,
    Artifact,
    Brief,
    CancelRequested,
    ChatHistory,
    CheckRequested,
    CodingRequested,
    ContextRequested,
    Deed,
    Equipment,
    Event,
    Gap,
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
    HistoryCompacted,
    HistoryOverflowed,
    Json,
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
Awaited: TypeAlias = LlmRequested | Running | ContextRequested | CheckRequested | ApprovalProposed


@dataclass(frozen=True)
class GoalRun:
    lane: str
    id: str = ""
    brief: Brief | None = None
    context: str | None = None
    equipment: Equipment = field(default_factory=lambda: Equipment(tools=()))
    steps: tuple[str, ...] | None = None
    awaited: Awaited | None = None
    cancelling: bool = False
    closed: bool = False

    # What names the next child's lane.
    calls: int = 0
    tool_runs: int = 0
    jobs: int = 0
    searches: int = 0
    checks: int = 0

    transcript: tuple[Message, ...] = ()
    """The tool loop so far: the model's turns, and what its calls gave."""
    work: ChatHistory = field(default_factory=ChatHistory)
    """The same, as the model is told of it: the older part is a summary."""
    earlier: ChatHistory = field(default_factory=ChatHistory)
    """For a chat's turn: its conversation so far."""
    pending: tuple[ToolCall, ...] = ()
    """The calls of the model's last turn that have no result yet. They run one at a time."""
    searched: bool = False
    """Tools have been looked up for the first pending call."""
    outdated: Json | None = None
    """The arguments for which that call was approved, before its tool changed."""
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
    gaps: tuple[Gap, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    draft: str | None = None
    draft_cut: bool = False
    review: GoalReviewed | None = None
    """The latest one."""
    reviewing: bool = False
    """There is a draft that the model has not been sent back to work on."""

    def after(self, event: Event) -> Self:
        match event:
            case GoalAccepted():
                earlier = event.brief.task.history or ChatHistory()
                gaps = tuple(g.model_copy(update={"turn": 0}) for g in event.brief.earlier_gaps)
                return replace(self, id=event.goal, brief=event.brief, earlier=earlier, gaps=gaps)
            case ContextRequested():
                outdated = self.awaited.arguments if isinstance(self.awaited, Running) else None
                searches = self.searches + bool(event.search)
                return replace(self, awaited=event, searches=searches, outdated=outdated)
            case CheckRequested():
                return replace(self, awaited=event, checks=self.checks + 1)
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
                return replace(said, draft=draft, draft_cut=event.cut, reviewing=True)
            case GoalReviewed():
                return replace(self, awaited=None, review=event)
            case GoalReworked():
                return replace(
                    self._said(Message(role="user", content=event.text)), reviewing=False
                )
            case HistoryCompacted(of="goal") | HistoryOverflowed(of="goal"):
                return replace(self, awaited=None, work=event.applied_to(self.work))
            case HistoryCompacted() | HistoryOverflowed():
                return replace(self, awaited=None, earlier=event.applied_to(self.earlier))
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
        """As the model is told of them."""
        return tuple(
            spec.model_copy(update={"parameters": without(spec.parameters, filled)})
            if (filled := self._state_for(spec))
            else spec
            for spec in self.equipment.tools
        )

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
        traits = self.equipment.traits.get(tool, READS)
        for spec in (*self.equipment.tools, self.equipment.validator):
            if spec and spec.name == tool and (filled := self._state_for(spec)):
                return traits.model_copy(update={"filled": traits.filled | filled})
        return traits

    def repeats(self, call: ToolCall) -> bool:
        """Whether the call was made before, with nothing changed since."""
        if not self.traits_of(call.name).reads:
            return _among(call, self.made[self.last_change :])
        # A read may be made again once its result has given way to a summary.
        in_sight = [call for message in self.work.messages for call in message.tool_calls]
        answered = tuple(in_sight[: len(in_sight) - len(self.pending)])
        return _among(call, self.made[self.last_write :]) and _among(call, answered)

    def retries(self, call: ToolCall) -> bool:
        """Whether the last call was this very one, and could not reach its tool."""
        return self.unsent is not None and _among(call, (self.unsent,))

    def _state_for(self, spec: ToolSpec) -> Json:
        """The tool's argument that takes the conversation's state, if it has one."""
        task = self.brief.task if self.brief else None
        name = task.setup.state_argument if task and task.setup else None
        takes_it = name in spec.parameters.get("properties", {})
        return {name: task.latest_state} if task and name and takes_it else {}

    def _said(self, message: Message) -> Self:
        transcript, work = (*self.transcript, message), self.work.plus(message)
        return replace(self, awaited=None, transcript=transcript, work=work)

    def _observed(self, event: GoalObserved) -> Self:
        call, deed = self.pending[0], event.deed
        is_news = deed and deed.outcome == "done" and not _among(call, self.made)
        ran = event.succeeded and isinstance(self.awaited, Running)
        wrote = isinstance(self.awaited, Running) and not self.traits_of(call.name).reads
        wrote = wrote or (deed is not None and deed.outcome != "rejected")
        gaps = left_after(self.gaps, deed, self.iterations) if deed else self.gaps
        by_a_person = isinstance(self.awaited, ApprovalProposed)
        return replace(
            self._said(Message(role="tool", content=event.text, tool_call_id=call.id)),
            pending=self.pending[1:],
            searched=False,
            outdated=None,
            gaps=(*gaps, event.gap) if event.gap else gaps,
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
