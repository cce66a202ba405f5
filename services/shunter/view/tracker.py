"""A task as people follow it: an outline of its goals and their work, its answer, and its waits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from shunter.base.text import shortened
from shunter.tool_calls.arguments import describe_call
from shunter_schemas import (
    APPROVALS,
    CANCELLED,
    ApprovalDecided,
    ApprovalNoted,
    ApprovalProposed,
    ApprovalRequested,
    ApprovalResolved,
    ApprovalView,
    Artifact,
    CodingOutput,
    CodingRequested,
    CodingStarted,
    Envelope,
    Failure,
    Fork,
    GoalPlanned,
    GoalProgress,
    GoalReviewed,
    GoalSettled,
    GoalSkipped,
    GoalStarted,
    GoalSteered,
    LlmDelta,
    LlmRequested,
    LlmStarted,
    TaskClosed,
    TaskPlanned,
    TaskQueued,
    TaskSteered,
    TaskStopping,
    TaskSubmitted,
    TaskTriaged,
    TaskView,
    ToolAction,
    ToolOutput,
    ToolRequested,
    TurnQueued,
    TurnStarted,
)
from shunter_schemas.tools import RUN_COMMAND
from shunter_schemas.views import CHANGES_A_TASK, approval_view

from .summaries import went_to_cloud
from .work import Ask, Call, Job, Part, ToolRun, Wait, Work

_LONGEST_TITLE = 300


@dataclass(kw_only=True, eq=False)
class Goal(Part):
    kind = "goal"

    needs: tuple[str, ...] = ()
    attempt: int = 0
    steps: tuple[str, ...] = ()
    step: int = 0
    """The one that it is at, from 1."""
    remark: str = ""
    """Why it is tried again, what its review found, or why it was skipped."""
    result: str = ""
    works: list[Work] = field(default_factory=list)

    def add(self, envelope: Envelope) -> None:
        match event := envelope.data:
            case GoalStarted():
                self.state, self.attempt, self.step = "running", event.attempt, 0
                self.began, self.ended = self.began or envelope.time, None
                self.remark = f"Trying again. {self.failure.message}" if self.failure else ""
                self.failure = None
            case GoalPlanned():
                self.steps = event.steps
            case GoalProgress():
                self.step = event.step
            case GoalReviewed() if points := (*event.missing, *event.violations):
                self.remark = f"Review: {'; '.join(points)}"
            case GoalSettled():
                self.result, self.remark = event.result, ""
                undone = " ".join(gap.text for gap in event.gaps if gap.fails)
                incomplete = Failure(kind="incomplete", message=undone) if undone else None
                self.close(envelope.time, event.failure or incomplete)
            case GoalSkipped():
                self.state, self.remark = "skipped", "A goal that it needs has no result."


@dataclass(kw_only=True, eq=False)
class Whole(Part):
    """The task itself. It has the events that belong to no other part."""

    kind = "task"


class TaskTracker:
    """Takes a task's events in the order of the log. One that it has had changes nothing."""

    def __init__(self, id: str) -> None:
        self.seq = 0
        self.task = TaskView(id=id)
        self.whole = Whole(id="task", title="Task")
        self.outline: list[Goal | Work] = []
        self.goals: dict[str, Goal] = {}
        self.works: dict[str, Work] = {}
        self.artifacts: tuple[Artifact, ...] = ()
        self.fork: Fork | None = None
        self.model: str | None = None
        """The one that it asks for."""
        self.attachments: tuple[str, ...] = ()
        self.messages: list[str] = []
        """Those that have steered it."""
        self.cloud: dict[str, str] = {}
        """For each model or agent in the cloud that has been used: a sentence on why."""
        self.stopping = False
        self.events = 0
        self._turn: Wait | None = None
        self._answering: Call | None = None
        self._goal_of_lane: dict[str, Goal] = {}
        self._writing_tools: set[str] = set()

    @property
    def open(self) -> bool:
        return self.task.closed_at is None

    @property
    def answer(self) -> str:
        """As much of it as there is."""
        if not self.open:
            listed = "\n- ".join(["Not done:", *self.task.not_done])  # It is shown apart.
            parts = (self.task.answer or "").rsplit(listed, 1)
            return "\n\n".join(part.strip("\n") for part in parts if part.strip())
        call = self._answering
        return call.text if call and not call.uses_tools else ""

    @property
    def waits(self) -> list[Wait]:
        """The reasons that it waits, each once. A person comes first."""
        waits = (self._turn, *(work.wait for work in self.works.values()))
        return sorted(dict.fromkeys(filter(None, waits)), key=lambda wait: wait.on != "a person")

    @property
    def pending(self) -> list[ApprovalView]:
        """Those that an answer can still change."""
        asks = () if self.stopping else self.works.values()
        return [work.approval for work in asks if isinstance(work, Ask) and work.open]

    @property
    def error(self) -> str | None:
        """Unless it only repeats what was not done."""
        repeats = self.task.error_kind == "incomplete" and self.task.not_done
        return None if repeats else self.task.error

    @property
    def notes(self) -> list[ApprovalView]:
        asks = (work.approval for work in self.works.values() if isinstance(work, Ask))
        return [approval for approval in asks if approval.state == "noted"]

    @property
    def calls(self) -> list[Call]:
        return [work for work in self.works.values() if isinstance(work, Call)]

    @property
    def writes(self) -> list[ToolRun]:
        """The calls that may have changed something outside the task's own workspace."""
        runs = (work for work in self.works.values() if isinstance(work, ToolRun))
        return [r for r in runs if r.tool in self._writing_tools and (r.attempt or r.reused)]

    def titles(self, goals: Iterable[str]) -> list[str]:
        return [self.goals[id].title for id in goals]

    def parts(self) -> Iterator[tuple[int, Part]]:
        """The whole outline from top to bottom, each part with its depth."""
        yield 0, self.whole
        for part in self.outline:
            yield 1, part
            if isinstance(part, Goal):
                yield from ((2, work) for work in part.works)

    def add(self, seq: int, envelope: Envelope) -> None:
        if seq <= self.seq:
            return
        self.seq = seq
        if isinstance(delta := envelope.data, LlmDelta):
            if call := self.works.get(delta.call):
                call.add(envelope)
            return
        self.events += 1
        if envelope.type in CHANGES_A_TASK:
            self.task = self.task.after(envelope)
        self._steer(envelope)
        part = self._begin(envelope) or self._part_for(envelope)
        part.seqs.append(seq)
        if isinstance(part, Goal | Work):
            part.add(envelope)

    def _steer(self, envelope: Envelope) -> None:
        """Apply an event that concerns the task as a whole."""
        match event := envelope.data:
            case TaskSubmitted():
                self.whole.state, self.whole.began = "running", envelope.time
                self.fork, self.model = event.fork, event.model
                self.attachments = tuple(file.name for file in event.files)
            case ApprovalProposed(action=ToolAction(tool=tool, traits=traits)):
                in_workspace = traits.approved_once == "task" or tool.name == RUN_COMMAND
                if not (traits.changes_nothing or in_workspace):
                    self._writing_tools.add(tool.name)
            case TaskSteered():
                self.messages.append(event.text)
            case TurnQueued() if self.open:
                self._turn = Wait("its turn", event.reason)
            case TaskQueued() if self.open:
                self._turn = Wait("its turn", event.reason)
            case TurnStarted() | TaskTriaged() | LlmRequested():
                self._turn = None
            case TaskPlanned():
                for planned in event.goals:
                    self._goal(planned.id, planned.title).needs = planned.depends_on
            case GoalStarted():
                alone = event.brief.direct or event.brief.chat
                goal = self._goal(event.goal, "Reply" if alone else event.brief.title)
                self._goal_of_lane[event.lane] = goal
            case LlmStarted() | CodingStarted() if event.cloud:
                self.cloud.setdefault(*went_to_cloud(event))
            case TaskStopping():
                self.stopping = True
            case TaskClosed():
                self.artifacts, self.stopping, self._turn = event.artifacts, False, None
                for _, part in self.parts():
                    if part.open:  # An effect may end after its task, and then says how.
                        part.close(envelope.time, CANCELLED)
                cancelled = CANCELLED if self.task.state == "cancelled" else None
                self.whole.close(envelope.time, getattr(event, "failure", cancelled))

    def _goal(self, id: str, title: str) -> Goal:
        if id not in self.goals:
            self.goals[id] = Goal(id=f"goal-{len(self.goals) + 1}", title=title)
            self.outline.append(self.goals[id])
        return self.goals[id]

    def _begin(self, envelope: Envelope) -> Work | None:
        """The piece of work that the event asks for."""
        work: Work
        asker, time = envelope.lane, envelope.time
        match event := envelope.data:
            case LlmRequested():
                asker, work = (
                    event.job or asker,
                    Call(id=event.call, title=event.action, began=time),
                )
                if event.channel == "answer" and not event.job:
                    self._answering = work
            case ToolRequested():
                title = shortened(describe_call(event.tool, event.arguments), _LONGEST_TITLE)
                work = ToolRun(id=event.call, title=title, began=time, tool=event.tool)
            case CodingRequested():
                title = shortened(event.instructions, _LONGEST_TITLE)
                work = Job(id=event.job, title=title, began=time)
            case ApprovalRequested() | ApprovalNoted():
                asker, title = event.proposed.reply_to.lane, event.description
                work = Ask(id=_part_of(event.id), title=title, began=time, asked=envelope)
            case _:
                return None
        if isinstance(asked := self.works.get(work.id), Ask):  # Again, after a restore.
            asked.asked, asked.approval = envelope, approval_view(envelope)
            return asked
        self.works[work.id], work.in_fork = work, self.fork is not None
        if goal := self._goal_of_lane.get(asker):
            self._goal_of_lane[work.id] = goal
            goal.works.append(work)
        else:
            self.outline.append(work)
        return work

    def _part_for(self, envelope: Envelope) -> Part:
        found: Part | None
        match event := envelope.data:
            case ApprovalDecided() | ApprovalResolved() if event.id:
                found = self.works.get(_part_of(event.id))
            case CodingOutput():
                found = self.works.get(event.job)
            case ToolOutput():
                found = self.works.get(event.call)
            case GoalStarted() | GoalSettled() | GoalSkipped() | GoalSteered():
                found = self.goals.get(event.goal)
            case _:
                found = self.works.get(envelope.lane) or self._goal_of_lane.get(envelope.lane)
        return found or self.whole


def _part_of(approval: str) -> str:
    return f"{APPROVALS.lane}-{approval.rpartition('.')[2]}"
