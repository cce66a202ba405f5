"""The chat: a conversation, the goal tree, the reasoning, and approvals by key."""

import asyncio
import shlex
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Footer, Static

from shunter.base.errors import SetupError
from shunter.client import AsyncClient, ShunterError
from shunter.view.text import exactly
from shunter.view.tracker import TaskTracker
from shunter_schemas import ApprovalView

from ..approval import approver, described, parse_arguments
from . import styles
from .widgets import Entry, Form, Turn

_PAST_TURNS = 50
_REDRAW_SECONDS = 0.1
_QUIET_SECONDS = 3
_READING_SECONDS = 0.5
"""For this long a new request takes no approval, which was meant for the one before it."""
_NEW_QUESTION = "A question came while you typed. Enter now sends your text as its answer."
_NO_QUESTION = "The question no longer waits. Enter now sends your text as a new message."


class ChatApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Entry"
    # None is a plain letter, so nothing that is being typed can answer a request.
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+y", "approve", "Approve", priority=True),
        Binding("ctrl+t", "allow", "Allow for the task", priority=True),
        Binding("ctrl+t", "always", "Always allow", priority=True),
        Binding("ctrl+n", "reject", "Reject", priority=True),
        Binding("ctrl+e", "edit", "Edit", priority=True),
        Binding("ctrl+s", "instruct", "Say what to change", priority=True),
        Binding("ctrl+g", "steer", "Tell the task", priority=True),
        Binding("ctrl+o", "attach", "Attach", priority=True),
        Binding("ctrl+l", "model", "Model", priority=True),
        Binding("ctrl+p", "project", "Project", priority=True),
        Binding("ctrl+r", "retry", "Try again", priority=True),
        Binding("ctrl+x", "cancel", "Cancel the task", priority=True),
        Binding("ctrl+q", "quit", "Quit", priority=True),
    ]

    def __init__(
        self,
        client: AsyncClient,
        conversation: str,
        project: str | None = None,
        model: str | None = None,
    ) -> None:
        super().__init__()
        self._model = model
        self._files: dict[str, bytes] = {}
        """Those that go with the next message."""
        self._last: tuple[str, dict[str, bytes]] | None = None
        self.turns = 0
        self.asked: ApprovalView | None = None
        """The request that is shown, once the keys answer it."""
        self._shown: str | None = None
        self._question: ApprovalView | None = None
        """The request that is shown, if it is a question."""
        self._typing = False
        self._typed_for: ApprovalView | None = None
        """The question that was shown when the entry's text was begun."""
        self._client, self._conversation, self._project = client, conversation, project
        self._followed: dict[str, tuple[TaskTracker, Turn]] = {}
        self._changed: set[str] = set()
        self._quiet = True
        self._in_order = asyncio.Lock()
        self._talk = VerticalScroll(id="talk")
        self._tree, self._thoughts = Static(id="tree"), Static(id="thoughts")
        self._request, self._status = Static(id="request"), Static(id="status")
        self._entry = Entry(placeholder="Enter sends, and Ctrl+J starts a line.")

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield self._talk
            with Vertical(id="side"):
                yield VerticalScroll(self._tree, id="goals")
                yield VerticalScroll(self._thoughts, id="reasoning")
        yield VerticalScroll(self._request, id="approval")
        yield self._status
        yield self._entry
        yield Footer()

    def on_mount(self) -> None:
        self._talk.border_title = styles.plain(self._conversation)
        self._talk.anchor()
        self._show_choices()
        for id in ("goals", "reasoning", "approval"):
            self.query_one(f"#{id}").border_title = id.capitalize()
        self.query_one("#reasoning").anchor()
        self.set_interval(_REDRAW_SECONDS, self._redraw)
        self.set_interval(_QUIET_SECONDS, self._ask_why_it_waits)
        self._load()

    async def on_unmount(self) -> None:
        await self._client.close()

    @property
    def _current(self) -> TaskTracker | None:
        """That of the task whose turn it is, or else of the last one."""
        trackers = [tracker for tracker, _ in self._followed.values()]
        return next(
            (tracker for tracker in trackers if tracker.open), trackers[-1] if trackers else None
        )

    @work
    async def _load(self) -> None:
        async with self._in_order:
            try:
                found = await self._client.conversation(self._conversation)
                past = [turn async for turn in self._client.turns(self._conversation)]
            except ShunterError as error:
                if error.status != 404:
                    self.exit(return_code=1, message=styles.plain(f"Error: {error}"))
                return
            self._project = self._project or found.project
            self._show_choices()
            for turn in past[-_PAST_TURNS:]:
                if turn.task not in found.open_tasks:
                    self._add_turn(turn.text).show_past(turn)
            for task in found.open_tasks:
                self._follow(task, self._add_turn(""))

    def on_text_area_changed(self, changed: Entry.Changed) -> None:
        if changed.text_area is self._entry:
            if not self._typing:
                self._typed_for = self._question
            self._typing = bool(self._entry.text)

    def on_entry_sent(self, sent: Entry.Sent) -> None:
        if not sent.text.strip():
            return
        if self._typed_for is not self._question:
            self._typed_for = self._question
            self._status.update(styles.error(_NEW_QUESTION if self._question else _NO_QUESTION))
            return
        self._entry.clear()
        self._typing = False
        self._send(sent.text, self._question)

    @work
    async def _send(self, text: str, question: ApprovalView | None) -> None:
        where: dict[str, Any] = {"conversation": self._conversation, "project": self._project}
        try:
            if question:
                await self._decide(question, "approve", answer=text)
                return
            async with self._in_order:
                files = dict(self._files)
                where |= {"model": self._model, "attachments": files}
                task = await self._client.submit(text, **where)
        except ShunterError as error:
            self._typing, self._typed_for = True, question
            self._entry.insert(text, (0, 0))
            self._status.update(styles.error(str(error)))
        else:
            self._last = text, files
            self._files = {name: data for name, data in self._files.items() if name not in files}
            self._show_choices()
            self._follow(task, self._add_turn(text))
            self._talk.anchor()

    def _show_choices(self) -> None:
        self._talk.border_subtitle = styles.plain(
            ", ".join(filter(None, [self._project, self._model, *self._files]))
        )

    def _add_turn(self, text: str) -> Turn:
        self.turns += 1
        self._talk.mount(turn := Turn(text))
        return turn

    def _follow(self, task: str, turn: Turn) -> None:
        self._followed[task] = (tracker := TaskTracker(task)), turn
        self._listen(task, tracker)

    @work
    async def _listen(self, task: str, tracker: TaskTracker) -> None:
        """Until the task ends, through any outage."""
        while True:
            try:
                async for seq, event in self._client.events(task, after=tracker.seq or None):
                    tracker.add(seq, event)
                    self._changed.add(task)
                    self._quiet = False
                return
            except ShunterError as error:
                self._status.update(styles.error(str(error)))
                if (error.status or 500) < 500:
                    return
                await asyncio.sleep(1)

    def _redraw(self) -> None:
        if not (self._changed and (tracker := self._current)):
            return
        while self._changed:
            changed, turn = self._followed[self._changed.pop()]
            turn.show(changed)
        self._tree.update(styles.tree(tracker))
        self._thoughts.update(styles.thoughts(tracker))
        self._show_request(next(iter(tracker.pending), None))
        wait = next(iter(tracker.waits), None)
        doing = "Stopping." if tracker.stopping else f"{tracker.task.state.capitalize()}."
        self._status.update(styles.plain(wait.told, styles.WAIT) if wait else styles.plain(doing))
        self.refresh_bindings()

    def _show_request(self, request: ApprovalView | None) -> None:
        def take_answers() -> None:
            if request and self._shown == request.id:
                self.asked = request
                self.refresh_bindings()

        if self._shown != (shown := request.id if request else None):
            self._shown, self.asked = shown, None
            self._question = request if request and request.action_type == "question" else None
            self.screen_stack[0].set_class(request is not None, "asking")
            if request:
                hint = ["  Type your answer below."] if self._question else []
                self._request.update(styles.plain("\n".join([*described(request), *hint])))
                self.set_timer(_READING_SECONDS, take_answers)

    @work
    async def _ask_why_it_waits(self) -> None:
        """Only the gateway knows that a worker is missing."""
        quiet, self._quiet = self._quiet, True
        if quiet and (tracker := self._current) and tracker.open and not tracker.waits:
            with suppress(ShunterError):
                task = await self._client.task(tracker.task.id)
                if task.waiting_for and self._quiet:
                    self._status.update(styles.plain(task.waiting_for, styles.WAIT))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        free = len(self.screen_stack) == 1
        kind = self.asked.action_type if self.asked and free else None
        state = self._current.whole.state if self._current and free else None
        return {
            "approve": kind not in (None, "question"),
            "reject": kind is not None,
            "edit": kind not in (None, "question", "cloud_use"),
            "always": kind == "cloud_use",
            "instruct": kind not in (None, "question", "cloud_spend", "cloud_use"),
            "allow": kind
            not in (None, "question", "cloud_spend", "cloud_use", "unknown_outcome", "memory"),
            **dict.fromkeys(("cancel", "steer"), state in ("waiting", "running")),
            **dict.fromkeys(("attach", "model", "project"), free and kind is None),
            "retry": state in ("failed", "cancelled") and self._last is not None,
        }.get(action, True)

    def action_approve(self) -> None:
        self._attempt(self._decide(self.asked, "approve"))

    def action_allow(self) -> None:
        self._attempt(self._decide(self.asked, "approve", for_task=True))

    def action_always(self) -> None:
        self._attempt(self._decide(self.asked, "approve", always=True))

    def action_reject(self) -> None:
        decide = partial(self._decide, self.asked, "reject")
        self.push_screen(Form("Why not?", "", lambda text: decide(reason=text.strip() or None)))

    def action_edit(self) -> None:
        assert self.asked
        decide, now = partial(self._decide, self.asked, "edit"), self.asked.details["arguments"]
        title = "The arguments to run with."
        self.push_screen(Form(title, exactly(now), lambda t: decide(arguments=parse_arguments(t))))

    def action_instruct(self) -> None:
        decide = partial(self._decide, self.asked, "edit")
        self.push_screen(Form("What should change?", "", lambda text: decide(instruction=text)))

    def action_steer(self) -> None:
        assert self._current
        steer = partial(self._client.steer, self._current.task.id)
        title = "What should the running task know?"
        self.push_screen(Form(title, "", steer))

    def action_attach(self) -> None:
        async def attach(text: str) -> None:
            self._files |= await asyncio.to_thread(_read, text)
            self._show_choices()

        self.push_screen(Form("Type a file's path, or drop files here.", "", attach))

    def action_model(self) -> None:
        async def choose(text: str) -> None:
            self._model = text.strip() or None
            self._show_choices()

        title = "The model or tier for the next messages. With none, each call is routed."
        self.push_screen(Form(title, self._model or "", choose))

    def action_project(self) -> None:
        async def choose(text: str) -> None:
            async with self._in_order:
                if not text.strip() and self.turns:
                    await self._client.clear_conversation_project(self._conversation)
                self._project = text.strip() or None
            self._show_choices()

        title = "The project for the next messages. Leave it empty for none."
        self.push_screen(Form(title, self._project or "", choose))

    def action_retry(self) -> None:
        assert self._last
        text, self._files, self._last = self._last[0], self._last[1] | self._files, None
        self._send(text, None)

    def action_cancel(self) -> None:
        assert self._current
        self._attempt(self._client.cancel(self._current.task.id))

    async def _decide(self, asked: ApprovalView | None, decision: Any, **options: Any) -> None:
        assert asked
        await self._client.decide(asked.id, decision, approver=approver(), **options)

    @work
    async def _attempt(self, request: Awaitable[object]) -> None:
        try:
            await request
        except ShunterError as error:
            self._status.update(styles.error(str(error)))


def _read(typed: str) -> dict[str, bytes]:
    """A terminal quotes the paths of dropped files as a shell would."""
    try:
        is_one = Path(typed.strip()).expanduser().is_file()
        paths = [
            Path(each).expanduser() for each in ([typed.strip()] if is_one else shlex.split(typed))
        ]
        return {path.name: path.read_bytes() for path in paths}
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(f"Can't read that: {error}.") from None
