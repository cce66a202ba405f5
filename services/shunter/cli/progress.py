"""Shows a task as it runs: the answer on stdout, and all else on stderr."""

import sys

from shunter.view.narration import Narrator
from shunter_schemas import (
    Envelope,
    GoalProgress,
    GoalReworked,
    LlmDelta,
    TaskClosed,
)

from .output import say, show


class Progress:
    def __init__(self, *, show_answer: bool) -> None:
        self._show_answer = show_answer
        # A program can't be told that what it has read was a broken attempt.
        self._streams = show_answer and sys.stdout.isatty()
        self._attempt: tuple[str, int] | None = None
        self._shown = ""
        self._restarted = False
        self._narrator = Narrator()

    def on(self, envelope: Envelope) -> None:
        event = envelope.data
        if self._streams and isinstance(event, LlmDelta) and event.channel == "answer":
            self._stream(event)
        if self._show_answer and isinstance(event, TaskClosed):
            self._finish(event.answer)
        if line := self._narrator.line(envelope):
            mid_line = self._shown and not isinstance(event, TaskClosed)
            say(f"\n{line}" if mid_line else line)
        if isinstance(event, GoalProgress | GoalReworked):  # What was shown was not the answer.
            self._attempt, self._shown, self._restarted = None, "", False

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
