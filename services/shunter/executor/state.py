"""The state of a goal's lane."""

from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

from shunter.base.json_schema import without
from shunter.tool_calls.gaps import left_after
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
    Edits,
    Event,
    Failure,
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
    GoalVerified,
    HistoryCompacted,
    HistoryOverflowed,
    Json,
    LlmRequested,
    Message,
    MessagesReceived,
    Route,
    ToolCall,
    ToolRequested,
    Toolset,
    ToolSpec,
    Traits,
)
from shunter_schemas.artifacts import branch_name, branches_among, merged
from shunter_schemas.tools import COMMIT_MESSAGE, RUN_COMMAND

from .goal import commands
from .goal.modes import Mode, PlannedMode, mode_for
from .goal.tool_loop import ToolLoop
from .tools.base import READS
from .tools.builtin.goal_tools import PUSH_BRANCH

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
    alongside: tuple[ToolRequested, ...] = ()
    """The reads that run beside the awaited one, for the next pending calls."""
    cancelling: bool = False
    told_to_stop: frozenset[Route] = frozenset()
    closed: bool = False

    draft: GoalDrafted | None = None
    """The result, while it is being checked."""
    edits: Edits | None = None
    failed_check: str | None = None
    """Why the edits, as they stand, have failed their verification."""
    messages: tuple[str, ...] = ()
    heard: int = 0
    """The user's messages, and how many of them the model has been told."""
    records: tuple[CallRecord, ...] = ()
    gaps: tuple[Gap, ...] = ()
    artifacts: tuple[Artifact, ...] = ()

    def after(self, event: Event) -> Self:
        if isinstance(event, Awaited):
            return self._asked(event)
        goal, loop = self, self.loop
        match event:
            case GoalAccepted(brief=brief):
                gaps = tuple(gap.model_copy(update={"turn": 0}) for gap in brief.earlier_gaps)
                accepted = replace(
                    self, id=event.goal, brief=brief, mode=mode_for(brief), gaps=gaps
                )
                return replace(accepted, edits=brief.edits, heard=len(brief.messages))
            case MessagesReceived():
                return replace(self, messages=max(self.messages, event.messages, key=len))
            case GoalVerified():
                goal = replace(self._gained(event), edits=None, failed_check=None)
                if event.feedback:
                    loop = loop.plus(Message(role="user", content=event.feedback))
                    goal = replace(goal, draft=None)
            case GoalPrepared():
                return replace(self, awaited=None, context=event.context, toolset=event)
            case GoalEquipped():
                return replace(self, awaited=None, toolset=event, loop=replace(loop, searched=True))
            case GoalObserved():
                return self.turned_to(event.call)._observed(event)
            case CancelRequested():
                told = self.told_to_stop | {event.child}
                return replace(self, cancelling=True, told_to_stop=told)
            case GoalCompleted() | GoalFailed():
                return replace(self, closed=True)
            case GoalProgress(message=turn):
                loop = replace(loop.plus(turn), pending=turn.tool_calls)
            case GoalDrafted():
                loop = loop.plus(Message(role="assistant", content=event.result))
                goal = replace(self, draft=event)
            case GoalReworked():
                loop = loop.plus(Message(role="user", content=event.text))
                loop = replace(loop, must_call=event.must_call)
                goal = replace(self, draft=None, heard=max(self.heard, event.heard))
                goal = replace(goal, failed_check=event.failed_check or self.failed_check)
            case HistoryCompacted(of="goal") | HistoryOverflowed(of="goal"):
                loop = replace(loop, history=event.applied_to(loop.history))
            case GoalPlanned() | GoalReviewed() | HistoryCompacted() | HistoryOverflowed():
                pass  # These change only the mode.
            case _:
                return self
        return replace(goal, awaited=None, loop=loop, mode=self.mode.after(event))

    def turned_to(self, lane: str | None) -> Self:
        """A copy of the goal with this lane's read as its awaited one and first pending call."""
        if not (at := next((n for n, r in enumerate(self.alongside, 1) if r.call == lane), 0)):
            return self
        assert isinstance(self.awaited, ToolRequested)
        reads, calls = [self.awaited, *self.alongside], list(self.loop.pending)
        awaited, pending = reads.pop(at), (calls.pop(at), *calls)
        loop = replace(self.loop, pending=pending)
        return replace(self, awaited=awaited, alongside=tuple(reads), loop=loop)

    @property
    def route(self) -> Route:
        return Route(lane=self.lane, queue="executor")

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        """The goal's tools, as the model is told of them."""
        return tuple(
            spec.model_copy(update={"parameters": without(spec.parameters, filled)})
            if (filled := self._state_for(spec))
            else spec
            for spec in self.toolset.tools
        )

    @property
    def branches(self) -> tuple[str, ...]:
        """The changes to the code that the goal reads, and builds on."""
        named = (*(self.brief.branches if self.brief else ()), *branches_among(self.artifacts))
        return (*named, self.edits.commit) if self.edits else named

    @property
    def last_branch(self) -> str | None:
        names = [branch_name(each) for each in self.branches if each != self._last_edit]
        return names[-1] if names else None

    @property
    def _last_edit(self) -> str | None:
        return self.edits.commit if self.edits else None

    @property
    def is_verifying(self) -> bool:
        """Whether the goal waits for a job with no agent, which checks or keeps its own work."""
        return isinstance(self.awaited, CodingRequested) and not self.awaited.needs_an_agent

    @property
    def handing_over(self) -> Failure | None:
        """Why the goal's change is being put on a branch as it is, if it is."""
        return self.awaited.unchecked if isinstance(self.awaited, CodingRequested) else None

    @property
    def is_failing(self) -> bool:
        """Whether the goal fails once its change is on a branch.

        After a red check alone, it goes on.
        """
        return self.handing_over is not None and self.handing_over.kind != "incomplete"

    @property
    def cancellable(self) -> Route | None:
        """The open child, unless it only reads the goal's context, or is its last step anyway."""
        if self.is_failing:
            return None
        if isinstance(self.awaited, LlmRequested | Running):
            return self.awaited.cancel_route
        return APPROVALS if isinstance(self.awaited, ApprovalProposed) else None

    def spec_of(self, tool: str) -> ToolSpec | None:
        return next((spec for spec in self.tools if spec.name == tool), None)

    def traits_of(self, tool: str) -> Traits:
        traits = self.toolset.traits.get(tool, READS)
        call = next((call for call in self.loop.pending[:1] if call.name == tool), None)
        if call and tool == RUN_COMMAND and traits.safe and self.spec_of("edit_file"):
            return commands.traits_of(call.arguments, traits, self.traits_of("edit_file"))
        if call and tool == PUSH_BRANCH and self.last_branch and not call.arguments.get("branch"):
            return traits.model_copy(update={"filled": {"branch": self.last_branch}})
        for spec in (*self.toolset.tools, self.toolset.validator):
            if spec and spec.name == tool and (filled := self._state_for(spec)):
                return traits.model_copy(update={"filled": traits.filled | filled})
        return traits

    def repeats(self, call: ToolCall) -> bool:
        """Whether the call was made before, with nothing changed since."""
        return self.loop.repeats(call, reads=self.traits_of(call.name).changes_nothing)

    def _state_for(self, spec: ToolSpec) -> Json:
        """The tool's argument that takes the conversation's state, if it has one."""
        task = self.brief.task if self.brief else None
        name = task.setup.state_argument if task and task.setup else None
        takes_it = name in spec.parameters.get("properties", {})
        return {name: task.latest_state} if task and name and takes_it else {}

    def _asked(self, request: Awaited) -> Self:
        loop = self.loop
        if isinstance(request, ToolRequested) and isinstance(self.awaited, ToolRequested):
            alongside = (*self.alongside, request)
            return replace(self, alongside=alongside, children=self.children.plus(request))
        if isinstance(request, CodingRequested) and request.unchecked:
            return replace(
                self, awaited=request, alongside=(), children=self.children.plus(request)
            )
        if isinstance(request, ContextRequested):
            outdated = self.awaited.arguments if isinstance(self.awaited, Running) else None
            loop = replace(loop, outdated=outdated)
        return replace(self, awaited=request, children=self.children.plus(request), loop=loop)

    def _observed(self, event: GoalObserved) -> Self:
        ran, record, goal = isinstance(self.awaited, Running), event.record, self
        wrote = ran and not self.traits_of(self.loop.pending[0].name).changes_nothing
        if record:
            gaps = left_after(self.gaps, record, self.loop.iterations)
            goal = replace(goal, records=(*self.records, record), gaps=gaps)
        if event.edits:
            message = record and record.arguments.get(COMMIT_MESSAGE, "").strip()
            edits = self.edits or event.edits
            news = {"commit": event.edits.commit, "message": message or edits.message}
            edits = edits.model_copy(update=news)
            goal = replace(goal, edits=edits, failed_check=None)
        elif isinstance(self.awaited, CodingRequested) and event.succeeded:
            goal = replace(goal, edits=None, failed_check=None)  # Its branch holds them.
        return replace(
            goal._gained(event),
            awaited=next(iter(self.alongside), None),
            alongside=self.alongside[1:],
            loop=self.loop.with_result(event, ran_a_write=wrote),
        )

    def _gained(self, event: GoalObserved | GoalVerified) -> Self:
        gaps = self.gaps
        if branches_among(event.artifacts):
            gaps = tuple(gap for gap in gaps if gap.red_check_of is None)
        if event.gap:
            gaps = (*gaps, event.gap)
        return replace(self, gaps=gaps, artifacts=merged([*self.artifacts, *event.artifacts]))
