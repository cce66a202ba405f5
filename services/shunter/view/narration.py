"""Tells of a task's progress, a line at a time."""

from shunter_schemas import (
    ApprovalDecided,
    ApprovalNoted,
    CodingCompleted,
    CodingFailed,
    CodingOutput,
    CodingQueued,
    CodingRetrying,
    CodingStarted,
    Envelope,
    GoalCompleted,
    GoalFailed,
    GoalProgress,
    GoalReviewed,
    GoalReworked,
    GoalSkipped,
    GoalStarted,
    HistoryCompacted,
    LlmQueued,
    LlmRetrying,
    LlmStarted,
    TaskCancelled,
    TaskCompleted,
    TaskFailed,
    TaskPlanned,
    TaskQueued,
    TaskSubmitted,
    TaskTriaged,
    ToolFailed,
    ToolOutput,
    TurnQueued,
)

from .outcomes import decided
from .summaries import went_to_cloud
from .text import fetch_command, one_line

_VERBS = {"file_read": "reads ", "file_written": "writes ", "command": "$ ", "error": "error: "}
_VERBS["progress"] = ""


class Narrator:
    def __init__(self) -> None:
        self._said: set[str] = set()

    def line(self, envelope: Envelope) -> str | None:
        """A loop's calls go to the cloud for one reason, which is said once."""
        event = envelope.data
        if isinstance(event, LlmStarted | CodingStarted) and event.cloud:
            sent = went_to_cloud(event)[1]
            if sent not in self._said:
                self._said.add(sent)
                return sent
        return describe(envelope)


def describe(envelope: Envelope) -> str | None:
    """A line for the events that a person would want to hear of."""
    match event := envelope.data:
        case TaskSubmitted():
            return f"Task {envelope.subject}"
        case TurnQueued() | TaskQueued():
            return f"Waiting. {event.reason}"
        case HistoryCompacted(dropped=count) if count:
            return f"Summarised {count} old messages."
        case TaskTriaged() if event.kind != "chat":
            return f"Taken as a {event.kind.replace('_', ' ')}."
        case TaskPlanned():
            return (
                "Planned 1 goal." if len(event.goals) == 1 else f"Planned {len(event.goals)} goals."
            )
        case GoalStarted(attempt=1) if not (event.brief.direct or event.brief.chat):
            return f"[{event.goal}] {one_line(event.brief.title, 100)}"
        case GoalStarted() if event.attempt > 1:
            return f"[{event.goal}] Trying again, more simply."
        case GoalProgress():
            step = f"{event.step}/{event.of} " if event.of > 1 else ""
            return f"[{event.goal}] {step}{event.action}"
        case ToolOutput():
            lines = (line for line in event.text.split("\n") if line.strip())
            return "\n".join(f"  {one_line(line, 160)}" for line in lines)
        case GoalReworked(failed_check=str()):
            return f"[{event.goal}] The edits fail the project's check, so the work goes on."
        case GoalReviewed(failure=None):
            points = "; ".join([*event.missing, *event.violations]) or "nothing is missing"
            return f"[{event.goal}] Review: {one_line(points, 200)}"
        case ApprovalNoted():
            return f"Note: {event.description}"
        case ApprovalDecided() if event.decision != "cancel":
            return f"Approval {event.id} was {decided(event)}."
        case GoalCompleted():
            how = "Ended, with part of it not done" if any(g.fails for g in event.gaps) else "Done"
            return None if event.goal in ("command", "chat") else f"[{event.goal}] {how}."
        case GoalFailed() if event.failure.kind != "cancelled":
            return f"[{event.goal}] Failed: {event.failure.message}"
        case GoalSkipped():
            return f"[{event.goal}] Skipped, as it needs {event.because}."
        case ToolFailed() if event.failure.kind != "cancelled":
            return f"A tool failed: {one_line(event.failure.message, 200)}"
        case CodingQueued():
            return f"Waiting for {event.agent}. {event.reason}"
        case CodingStarted(deadline_seconds=0):
            return event.reason
        case CodingStarted():
            return f"Coding with {event.agent}. {event.reason}"
        case CodingOutput() if event.step == "agent" or event.kind == "command":
            lines = (_VERBS[event.kind] + line for line in event.text.split("\n") if line.strip())
            who = event.agent if event.step == "agent" else event.step
            return "\n".join(f"  {who}: {one_line(line, 160)}" for line in lines)
        case CodingRetrying():
            return f"{event.agent} failed: {one_line(event.failure.message, 300)}"
        case CodingFailed() if event.failure.kind != "cancelled":
            return f"The coding job failed: {one_line(event.failure.message, 600)}"
        case CodingCompleted():
            fetch = fetch_command(event.repository, event.branch)
            return " ".join(filter(None, [event.verdict, event.remark, f"To get it:\n  {fetch}"]))
        case LlmQueued(expected_wait_seconds=seconds):
            about = f" about {seconds:.0f} s" if seconds and seconds >= 1 else ""
            return f"Waiting{about}. {event.reason}"
        case LlmRetrying():
            return f"Asking the model again. {one_line(event.failure.message, 200)}"
        case TaskCompleted(fallback=cause) if cause:
            return f"That is the fallback. {cause.message}"
        case TaskCompleted() if changed := [a.name for a in event.artifacts if a.changed]:
            return f"Changed: {one_line(', '.join(changed), 500)}"
        case TaskFailed():
            return f"The task failed. {event.failure.message}"
        case TaskCancelled():
            return " ".join(["The task was cancelled.", *event.in_doubt])
    return None
