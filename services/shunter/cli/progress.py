"""Shows a task as it runs: the answer on stdout, and all else on stderr."""

import shlex
import sys

from shunter.view.summaries import went_to_cloud
from shunter.view.text import one_line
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
    LlmDelta,
    LlmQueued,
    LlmRetrying,
    LlmStarted,
    TaskCancelled,
    TaskClosed,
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

from .output import say, show

_VERBS = {"file_read": "reads ", "file_written": "writes ", "command": "$ ", "error": "error: "}
_VERBS["progress"] = ""


class Progress:
    def __init__(self, *, show_answer: bool) -> None:
        self._show_answer = show_answer
        # A program can't be told that what it has read was a broken attempt.
        self._streams = show_answer and sys.stdout.isatty()
        self._attempt: tuple[str, int] | None = None
        self._shown = ""
        self._restarted = False
        self._said: set[str] = set()

    def on(self, envelope: Envelope) -> None:
        event = envelope.data
        if self._streams and isinstance(event, LlmDelta) and event.channel == "answer":
            self._stream(event)
        if self._show_answer and isinstance(event, TaskClosed):
            self._finish(event.answer)
        if line := self._describe(envelope):
            mid_line = self._shown and not isinstance(event, TaskClosed)
            say(f"\n{line}" if mid_line else line)
        if isinstance(event, GoalProgress | GoalReworked):  # What was shown was not the answer.
            self._attempt, self._shown, self._restarted = None, "", False

    def _describe(self, envelope: Envelope) -> str | None:
        """A loop's calls go to the cloud for one reason, which is said once."""
        line, event = describe(envelope), envelope.data
        if isinstance(event, LlmStarted | CodingStarted) and event.cloud:
            if (sent := went_to_cloud(event)[1]) in self._said:
                return line
            self._said.add(sent)
            return sent
        return line

    def _stream(self, delta: LlmDelta) -> None:
        if self._attempt not in (None, (delta.call, delta.attempt)):
            self._restarted = True  # What is printed can't be taken back; `_finish` fixes it.
        self._attempt = delta.call, delta.attempt
        if not self._restarted:
            self._shown += delta.text
            show(delta.text, end="")

    def _finish(self, answer: str) -> None:
        if answer and not answer.startswith(self._shown):
            show("")
            say("That attempt broke off. The whole answer follows.")
            show(answer)
        elif answer or self._shown:
            show(answer[len(self._shown) :])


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
            return f"Planned {len(event.goals)} goal{'s' * (len(event.goals) != 1)}."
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
            return f"Approval {event.id}: {event.decision}, by {event.by}."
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
            return "Checking the edits."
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
            fetch = shlex.join(["git", "fetch", event.repository, f"{event.branch}:{event.branch}"])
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
