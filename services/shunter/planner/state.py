"""The state of a task's plan lane."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

from shunter.tool_calls.gaps import left_after
from shunter_schemas import (
    TRIAGE,
    Artifact,
    CallRecord,
    CancelConfirmed,
    CancelRequested,
    Edits,
    Event,
    Failure,
    Gap,
    Goal,
    GoalAdded,
    GoalOutcome,
    GoalSettled,
    GoalSkipped,
    GoalStarted,
    GoalSteered,
    LlmRequested,
    PlanRefused,
    Route,
    TaskAccepted,
    TaskClosed,
    TaskPlanned,
    TaskSteered,
    TaskStopping,
    TaskSubmitted,
    TimerSet,
)
from shunter_schemas.artifacts import branch_name, branches_among, merged

from .graph import JOIN

ATTEMPTS_PER_GOAL = 2
_LONGEST_TITLE = 200
_DIRECT = ("simple_query", "direct_command", "chat")


@dataclass(frozen=True)
class PlannedGoal:
    spec: Goal
    position: int
    most_attempts: int = ATTEMPTS_PER_GOAL
    attempts: int = 0
    running: Route | None = None
    result: str | None = None
    failure: Failure | None = None
    skipped_for: str | None = None
    artifacts: tuple[Artifact, ...] = ()
    records: tuple[CallRecord, ...] = ()
    gaps: tuple[Gap, ...] = ()
    results: str = ""
    edits: Edits | None = None
    told: int = 0
    heard: int = 0
    """How many of the user's messages it has been sent, and how many its model has had."""

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def next_lane(self) -> str:
        return f"g{self.position}-retry" if self.attempts else f"g{self.position}"

    @property
    def lost(self) -> bool:
        """It will never have a result."""
        out_of_attempts = self.attempts >= self.most_attempts and self.failure and not self.running
        return bool(out_of_attempts) or self.skipped_for is not None

    @property
    def waiting(self) -> bool:
        return not (self.running or self.lost or self.result is not None)

    @property
    def outcome(self) -> GoalOutcome:
        named: dict[str, Any] = {
            "goal": self.id,
            "title": self.spec.title,
            "artifacts": self.artifacts,
            "not_done": tuple(gap.text for gap in self.gaps),
        }
        if self.result is not None:
            return GoalOutcome(**named, state="completed", detail=self.result)
        if self.skipped_for is not None:
            detail = f'It depends on goal "{self.skipped_for}", which was not done.'
            return GoalOutcome(**named, state="skipped", detail=detail)
        if self.failure and self.failure.kind != "cancelled" and not self.running:
            return GoalOutcome(**named, state="failed", detail=self.failure.message)
        return GoalOutcome(
            **named, state="cancelled", detail=self.doubt or "The task stopped first."
        )

    @property
    def doubt(self) -> str | None:
        """Set if it was cancelled in the middle of a write."""
        if self.failure and self.failure.code == "outcome_unknown":
            return self.failure.message
        return None


@dataclass(frozen=True)
class Plan:
    task: TaskSubmitted | None = None
    triage: TaskAccepted | None = None
    awaited: Route | None = None
    """The triage lane or the model call that the plan waits for."""
    calls: int = 0
    refusals: tuple[PlanRefused, ...] = ()
    goals: tuple[PlannedGoal, ...] = ()
    stopping: Failure | None = None
    told_to_stop: frozenset[Route] = frozenset()
    timers: frozenset[str] = frozenset()
    messages: tuple[str, ...] = ()
    """What the user has added since the request."""
    partial_answer: str = ""
    closed: bool = False

    def after(self, event: Event) -> Self:
        match event:
            case TaskSubmitted():
                return replace(self, task=event, awaited=TRIAGE)
            case TaskAccepted():
                return replace(self, triage=event, awaited=None, goals=self._implied_goals(event))
            case LlmRequested():
                # A stored simple query was answered from this lane, and had no goal.
                goals = () if event.action == "answer" else self.goals
                return replace(self, awaited=event.cancel_route, calls=self.calls + 1, goals=goals)
            case PlanRefused():
                return replace(self, awaited=None, refusals=(*self.refusals, event))
            case TaskPlanned():
                planned = (PlannedGoal(goal, n) for n, goal in enumerate(event.goals, start=1))
                return replace(self, awaited=None, goals=tuple(planned))
            case GoalAdded(goal=goal):
                return replace(self, goals=(*self.goals, PlannedGoal(goal, len(self.goals) + 1)))
            case GoalStarted():
                told = len(event.brief.messages)
                return self._with(
                    event.goal, running=event.route, attempts=event.attempt, told=told
                )
            case TaskSteered():
                return replace(self, messages=(*self.messages, event.text))
            case GoalSteered():
                return self._with(event.goal, told=len(event.messages))
            case GoalSettled():
                return self._settled(event)
            case GoalSkipped():
                return self._with(event.goal, skipped_for=event.because)
            case TaskStopping():
                return replace(self, stopping=event.failure)
            case CancelRequested():
                return replace(self, told_to_stop=self.told_to_stop | {event.child})
            case CancelConfirmed():
                return replace(self, awaited=None, partial_answer=event.answer)
            case TimerSet():
                return replace(self, timers=self.timers | {event.name})
            case TaskClosed():
                return replace(self, closed=True)
        return self

    @property
    def direct(self) -> bool:
        """Its one goal is the request itself."""
        return self.triage is not None and self.triage.kind in _DIRECT and len(self.goals) == 1

    @property
    def takes_messages(self) -> bool:
        """Whether there is a step left that a message could steer."""
        concluding = bool(self.goals and self.awaited)
        fixed = self.task is None or self.task.action or self.task.is_chat
        return not (self.closed or self.stopping or concluding or fixed)

    @property
    def children(self) -> list[Route]:
        """The lanes that work for this one and have not closed."""
        return [lane for lane in (self.awaited, *(g.running for g in self.goals)) if lane]

    @property
    def outcomes(self) -> tuple[GoalOutcome, ...]:
        return tuple(goal.outcome for goal in self.goals)

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        """Less the branches that have gone into a later one, unless they were pushed."""
        every = [artifact for goal in self.goals for artifact in goal.artifacts]
        pushed = {each.name for each in every if each.tool == "push_branch"}
        joined = any(goal.id == JOIN and goal.artifacts for goal in self.goals)
        last = self.last_branches
        last_names = set(map(branch_name, last))

        def is_superseded(each: Artifact) -> bool:
            if each.version in last or each.name in pushed - last_names:
                return False
            if each.kind == "branch":
                return each.url is not None
            # The goal that joins them has the whole diff. Any other has only its own part.
            return joined and each.kind in ("diff", "verification")

        return merged(each for each in every if not is_superseded(each))

    @property
    def last_branches(self) -> dict[str, PlannedGoal]:
        """The versions of branches on which no other builds, each with its goal."""
        makers = {goal.id: goal for goal in self.goals if branches_among(goal.artifacts)}
        below = {name for goal in makers.values() for name in self.branches_for(goal)[:-1]}
        last = {branches_among(goal.artifacts)[-1]: goal for goal in makers.values()}
        return {name: goal for name, goal in last.items() if name not in below}

    @property
    def gaps(self) -> list[Gap]:
        """The planned goals that have no result, and what any goal has left undone."""
        lost = () if self.direct else (o for o in self.outcomes if o.state != "completed")
        current = {None, *(self.last_branches or [""])}
        return [
            *(Gap(text=f"{o.title} ({o.state}): {o.detail}") for o in lost),
            *(gap for goal in self.goals for gap in goal.gaps if gap.red_check_of in current),
        ]

    def first_not_told_to_stop(self) -> Route | None:
        return next((child for child in self.children if child not in self.told_to_stop), None)

    def first_blocked(self) -> tuple[PlannedGoal, PlannedGoal] | None:
        """A goal that can never start, and the dependency that is the reason."""
        blocked = ((g, d) for g in self.goals if g.waiting for d in self.needed_by(g) if d.lost)
        return next(blocked, None)

    def first_ready(self) -> PlannedGoal | None:
        for goal in self.goals:
            if goal.waiting and all(needed.result is not None for needed in self.needed_by(goal)):
                return goal
        return None

    def needed_by(self, goal: PlannedGoal) -> list[PlannedGoal]:
        return [other for other in self.goals if other.id in goal.spec.depends_on]

    def branches_for(self, goal: PlannedGoal) -> tuple[str, ...]:
        """Those of all goals that it depends on, however indirectly, and of its first attempt."""
        earlier = (name for needed in self.needed_by(goal) for name in self.branches_for(needed))
        return tuple(dict.fromkeys([*earlier, *branches_among(goal.artifacts)]))

    def goal_in(self, lane: str) -> PlannedGoal | None:
        return next((g for g in self.goals if g.running and g.running.lane == lane), None)

    def _settled(self, event: GoalSettled) -> Self:
        earlier = next(goal.artifacts for goal in self.goals if goal.id == event.goal)
        # One goal may have made the very call that failed in another.
        goals = (replace(g, gaps=reduce(left_after, event.records, g.gaps)) for g in self.goals)
        settled = replace(self, goals=tuple(goals))._with(
            event.goal,
            running=None,
            result=None if event.failure else event.result,
            failure=event.failure,
            artifacts=merged([*earlier, *event.artifacts]),
            records=event.records,
            gaps=event.gaps,
            results=event.results,
            edits=event.edits,
            heard=event.heard,
        )
        if self.triage and self.triage.kind == "simple_query" and not _lost_its_way(event.failure):
            settled = settled._with(event.goal, most_attempts=1)
        return replace(settled, partial_answer=event.result) if event.failure else settled

    def _with(self, id: str, **changes: Any) -> Self:
        goals = (replace(goal, **changes) if goal.id == id else goal for goal in self.goals)
        return replace(self, goals=tuple(goals))

    def _implied_goals(self, triage: TaskAccepted) -> tuple[PlannedGoal, ...]:
        """A request that is not split is its own single goal."""
        if triage.kind not in _DIRECT or self.task is None:
            return ()
        title = self.task.text[:_LONGEST_TITLE]
        goal = Goal(
            id="chat" if triage.kind == "chat" else "command",
            title=title,
            depends_on=(),
            complexity=triage.complexity,
            topic=triage.topic,
        )
        return (PlannedGoal(goal, 1, 1 if triage.kind == "chat" else ATTEMPTS_PER_GOAL),)


def _lost_its_way(failure: Failure | None) -> bool:
    return failure is not None and failure.kind in ("stuck", "iteration_limit")
