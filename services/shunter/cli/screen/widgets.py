"""The parts of the screen."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import ClassVar

from rich.console import Group
from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Footer, Static, TextArea

from shunter.base.errors import SetupError
from shunter.client import ShunterError
from shunter.view.tracker import TaskTracker
from shunter_schemas import TurnView

from . import styles


class Entry(TextArea):
    """Takes pasted lines whole, as a one-line input would not."""

    @dataclass
    class Sent(Message):
        text: str

    async def _on_key(self, event: events.Key) -> None:
        if event.key not in ("enter", "ctrl+j", "shift+enter"):
            return
        event.stop()
        event.prevent_default()
        if event.key == "enter":
            self.post_message(self.Sent(self.text))
        else:
            self.insert("\n")


class Turn(Vertical):
    """A message, and what came of it."""

    def __init__(self, text: str = "") -> None:
        self._asked = Static(styles.plain(text), classes="asked")
        self._reply = Static(classes="reply")
        super().__init__(self._asked, self._reply)

    def show(self, tracker: TaskTracker) -> None:
        files = [f"Attached: {name}" for name in tracker.attachments]
        added = [f"Added: {text}" for text in tracker.messages]
        self._asked.update(styles.plain("\n".join([tracker.task.text, *files, *added])))
        parts = styles.results(tracker), styles.answer(tracker.answer), styles.ending(tracker)
        self._reply.update(Group(*parts))

    def show_past(self, turn: TurnView) -> None:
        errors = [styles.error(turn.error)] if turn.error else []
        self._reply.update(Group(styles.answer(turn.answer or ""), *errors))


class Form(ModalScreen[None]):
    """Asks for one text, and stays open until `send` has taken it."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]

    def __init__(self, title: str, text: str, send: Callable[[str], Awaitable[object]]) -> None:
        super().__init__()
        self._title, self._text, self._send = title, text, send

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(styles.plain(f"{self._title} Enter sends it, and Ctrl+J starts a line."))
            yield Entry(self._text)
            yield Static(id="problem")
        yield Footer()

    def on_entry_sent(self, sent: Entry.Sent) -> None:
        sent.stop()
        self._try(sent.text)

    @work
    async def _try(self, text: str) -> None:
        try:
            await self._send(text)
        except (ShunterError, SetupError) as refusal:
            self.query_one("#problem", Static).update(styles.error(str(refusal)))
        else:
            if self.is_current:
                self.dismiss()
