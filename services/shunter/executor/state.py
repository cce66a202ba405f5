"""The state of a goal's lane."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from shunter.base.json_schema import without
from shunter.rules.gaps import left_after
from shunter_schemas import (
    APPROVALS,
    ApprovalProposed,
    Artifact,
    Brief,
    CallRecord,
    CancelRequested,
    CheckRequested,
    CodingRequested,
    ContextRequested,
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
    Toolset,
    ToolSpec,
    Traits,
)
from shunter_schemas.artifacts import branches_among, merged

from .modes import CommandMode, Mode, PlannedMode, mode_for
from .tool_loop import ToolLoop
from .tools import READS

Running: TypeAlias = ToolRequested | CodingRequested
Awaited: TypeAlias = LlmRequested | Running | ContextRequested | CheckRequested | ApprovalProposed


@dataclass(frozen=True)
class Children:
    """The number of child lanes of each kind so far, which names the next one."""

    calls: int = 0
    tool_runs: int = 0
    jobs: int = 0
    searches: int = 0
    checks: int = 0

    def plus(self, request: Awaited) -> Self:
        match request:
            case LlmRequested():
                return replace(self, calls=self.calls + 1)
            case ToolRequested():
                return replace(self, tool_runs=self.tool_runs + 1)
            case CodingRequested():
                return replace(self, jobs=self.jobs + 1)
            case ContextRequested() if request.search:
                return replace(self, searches=self.searches + 1)
            case CheckRequested():
                return replace(self, checks=self.checks + 1)
        return self


@dataclass(frozen=True)
class GoalRun:
    """One attempt at a goal. What differs between its modes is in `mode`."""

    lane: str
    id: str = ""
    brief: Brief | None = None
    mode: Mode = field(default_factory=PlannedMode)
    context: str | None = None
    toolset: Toolset = field(default_factory=lambda: Toolset(tools=()))
    loop: ToolLoop = field(default_factory=ToolLoop)
    children: Children = field(default_factory=Children)
    awaited: Awaited | None = None
    cancelling: bool = False
    closed: bool = False

    deeds: tuple[CallRecord, ...] = ()
    gaps: tuple[Gap, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    def after(self, event: Event) -> Self:
        if isinstance(event, Awaited):
            return self._asked(event)
        loop = self.loop
        match event:
            case GoalAccepted(brief=brief):
                gaps = tuple(gap.model_copy(update={"turn": 0}) for gap in brief.earlier_gaps)
                return replace(self, id=event.goal, brief=brief, mode=mode_for(brief), gaps=gaps)
            case GoalPrepared():
                return replace(self, awaited=None, context=event.context, toolset=event)
            case GoalEquipped():
                return replace(self, awaited=None, toolset=event, loop=replace(loop, searched=True))
            case GoalObserved():
                return self._observed(event)
            case CancelRequested():
                return replace(self, cancelling=True)
            case GoalCompleted() | GoalFailed():
                return replace(self, closed=True)
            case GoalProgress(message=turn):
                loop = replace(loop.plus(turn), pending=turn.tool_calls)
            case GoalDrafted():
                loop = loop.plus(Message(role="assistant", content=event.result))
            case GoalReworked():
                loop = loop.plus(Message(role="user", content=event.text))
            case HistoryCompacted(of="goal") | HistoryOverflowed(of="goal"):
                loop = replace(loop, history=event.applied_to(loop.history))
            case GoalPlanned() | GoalReviewed() | HistoryCompacted() | HistoryOverflowed():
                pass  # These change only the mode.
            case _:
                return self
        mode = self.mode if isinstance(self.mode, CommandMode) else self.mode.after(event)
        return replace(self, awaited=None, loop=loop, mode=mode)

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
            for spec in self.toolset.tools
        )

    @property
    def branches(self) -> tuple[str, ...]:
        """The changes to the code that the goal reads, and builds on."""
        return (*(self.brief.branches if self.brief else ()), *branches_among(self.artifacts))

    @property
    def command_done(self) -> bool:
        """Whether it is a direct command that has had its one tool call."""
        return isinstance(self.mode, CommandMode) and self.mode.result is not None

    @property
    def cancellable(self) -> Route | None:
        """The open child, unless it is only a read of the goal's context."""
        if isinstance(self.awaited, LlmRequested | Running):
            return self.awaited.cancel_route
        return APPROVALS if isinstance(self.awaited, ApprovalProposed) else None

    def spec_of(self, tool: str) -> ToolSpec | None:
        return next((spec for spec in self.tools if spec.name == tool), None)

    def traits_of(self, tool: str) -> Traits:
        traits = self.toolset.traits.get(tool, READS)
        for spec in (*self.toolset.tools, self.toolset.validator):
            if spec and spec.name == tool and (filled := self._state_for(spec)):
                return traits.model_copy(update={"filled": traits.filled | filled})
        return traits

    def repeats(self, call: ToolCall) -> bool:
        """Whether the call was made before, with nothing changed since."""
        return self.loop.repeats(call, reads=self.traits_of(call.name).reads)

    def _state_for(self, spec: ToolSpec) -> Json:
        """The tool's argument that takes the conversation's state, if it has one."""
        task = self.brief.task if self.brief else None
        name = task.setup.state_argument if task and task.setup else None
        takes_it = name in spec.parameters.get("properties", {})
        return {name: task.latest_state} if task and name and takes_it else {}

    def _asked(self, request: Awaited) -> Self:
        loop = self.loop
        if isinstance(request, ContextRequested):
            outdated = self.awaited.arguments if isinstance(self.awaited, Running) else None
            loop = replace(loop, outdated=outdated)
        return replace(self, awaited=request, children=self.children.plus(request), loop=loop)

    def _observed(self, event: GoalObserved) -> Self:
        ran, record, mode = isinstance(self.awaited, Running), event.deed, self.mode
        if isinstance(mode, CommandMode):
            failed = not (event.succeeded or isinstance(self.awaited, ApprovalProposed))
            result = event.text if ran and event.succeeded else mode.result
            mode = CommandMode(result, mode.errors + failed)
        wrote = ran and not self.traits_of(self.loop.pending[0].name).reads
        gaps = left_after(self.gaps, record, self.loop.iterations) if record else self.gaps
        return replace(
            self,
            awaited=None,
            mode=mode,
            loop=self.loop.with_result(event, ran_a_write=wrote),
            deeds=(*self.deeds, record) if record else self.deeds,
            gaps=(*gaps, event.gap) if event.gap else gaps,
            artifacts=merged([*self.artifacts, *event.artifacts]),
        )
