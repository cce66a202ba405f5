"""Follows a task, and boils its events down to what another program can show."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeAlias

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.milestones import CLOSING, milestones
from shunter.bus.queries import Unavailable, request_timeout
from shunter.view.narration import Narrator
from shunter_schemas import (
    APPROVALS,
    ApprovalDecided,
    ApprovalRequested,
    ApprovalView,
    Envelope,
    LlmDelta,
    LlmRequested,
    TaskView,
)
from shunter_schemas.views import approval_view

from ..context import GatewayContext
from ..tasks import view_of


@dataclass(frozen=True)
class Progress:
    line: str


@dataclass(frozen=True)
class Thinking:
    """More of the model's own reasoning."""

    text: str


@dataclass(frozen=True)
class Draft:
    """More of what may become the answer."""

    text: str
    restarts: bool
    """Whether this text replaces all that came before."""


@dataclass(frozen=True)
class NeedsAnswers:
    """A person must answer these."""

    approvals: tuple[ApprovalView, ...]


@dataclass(frozen=True)
class Ended:
    task: TaskView


Update: TypeAlias = Progress | Thinking | Draft | NeedsAnswers | Ended


async def updates(
    bus: GatewayContext, client: str, id: str, after: int, live: bool
) -> AsyncGenerator[Update, None]:
    """The last is `Ended`. Only a `live` reader gets the model's text as it comes."""
    log, narrator, attempt = bus.log, Narrator(), None
    async with request_timeout():
        marks = await milestones(log, client, id)
        gone = marks.submitted is None or await log.retired(client, id)
    if gone or (marks.closing and marks.closing.seq <= after):
        yield Ended(await view_of(log, client, id))
        return
    if after and (waiting := await pending(log, client, id)):
        yield NeedsAnswers(waiting)
    async with aclosing(bus.feed.follow(client, id, after, live=live)) as entries:
        async for entry in entries:
            type = subjects.type_of(entry.subject)
            if type == LlmRequested.type or (type == LlmDelta.type and not live):
                continue
            envelope = await log.envelope(entry)
            if line := narrator.line(envelope):
                yield Progress(line)
            match event := envelope.data:
                case LlmDelta(channel="reasoning"):
                    yield Thinking(event.text)
                case LlmDelta(channel="answer"):
                    yield Draft(event.text, restarts=attempt != (event.call, event.attempt))
                    attempt = event.call, event.attempt
                case ApprovalRequested():
                    waiting = await pending(log, client, id)  # It may be decided by now.
                    if any(approval.id == event.id for approval in waiting):
                        yield NeedsAnswers(waiting)
            if type in CLOSING:
                yield Ended(await view_of(log, client, id))
                return
    raise Unavailable(f'The gateway is stopping. Task "{id}" goes on.')


async def pending(log: Log, client: str, task: str) -> tuple[ApprovalView, ...]:
    return tuple(each for each in await requests(log, client, task) if each.state == "pending")


async def requests(log: Log, client: str, task: str) -> tuple[ApprovalView, ...]:
    """All that the task has asked of a person, decided or not."""
    asked: dict[str, Envelope] = {}
    decided: dict[str, Envelope] = {}
    async with request_timeout():
        async for entry in log.read(subjects.events(client, task, APPROVALS.lane, "approval.*")):
            if subjects.type_of(entry.subject) in (ApprovalRequested.type, ApprovalDecided.type):
                envelope = await log.envelope(entry)
                if isinstance(envelope.data, ApprovalRequested):
                    asked[envelope.data.id] = envelope
                elif isinstance(envelope.data, ApprovalDecided):
                    decided[envelope.data.id] = envelope
    return tuple(approval_view(envelope, decided.get(id)) for id, envelope in asked.items())


def answer_of(task: TaskView) -> str | None:
    """The task's answer, which says what was left undone, or None if it has ended without one."""
    return (task.answer or "") if task.state == "completed" or _is_partial(task) else None


def error_of(task: TaskView) -> str:
    """The task's error, followed by its answer if that says where it has left a change."""
    error = task.error or "The task failed."
    if task.state == "cancelled":
        error = f"The task was cancelled. {task.error or ''}".strip()
    has_a_change = any(each["kind"] == "diff" for each in task.artifacts)
    return f"{error}\n\n{task.answer}" if has_a_change and answer_of(task) is None else error


def _is_partial(task: TaskView) -> bool:
    return task.error_kind == "incomplete" and bool(task.answer)
