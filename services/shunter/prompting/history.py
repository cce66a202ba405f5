"""A conversation's history after a turn has ended."""

from collections.abc import Sequence
from typing import Final

from shunter.base.text import shortened
from shunter_schemas import (
    ChatHistory,
    GoalCompleted,
    GoalFailed,
    Message,
    Task,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
    TurnView,
)
from shunter_schemas.artifacts import branches_among
from shunter_schemas.attachments import IMAGE_SCHEME

from . import chats
from .prompts import Prompts, describe_artifact, own_turns
from .tokens import TOO_LONG

_SPEAKERS: Final = ("user", "assistant")
_BLOCKED = "[A message that the provider blocked.]"
_KEPT_OF_TOO_LONG = 2000
_MOST_ATTACHMENTS = 50


def history_after(
    prompts: Prompts,
    id: str,
    task: Task,
    history: ChatHistory,
    endings: Sequence[GoalCompleted | GoalFailed],
    end: TaskClosed,
    added: Sequence[str] = (),
) -> ChatHistory:
    """The history after the turn, with its messages as they were sent.

    Left out is only what would fail every later turn too. `added` is what steered the task.
    """
    cause = end.failure if isinstance(end, TaskFailed) else getattr(end, "fallback", None)
    stand_in = None
    if cause and cause.kind == "safety_blocked":
        stand_in = _BLOCKED
    elif cause and cause.code == TOO_LONG:
        stand_in = shortened(task.text, _KEPT_OF_TOO_LONG)
    if stand_in:
        messages = [Message(role="user", content=stand_in)]
    elif task.is_chat:
        said = (message for ending in endings for message in ending.said)
        messages = [*chats.opening(prompts, task, history), *said]
    else:
        results = "\n".join(filter(None, (ending.results for ending in endings)))
        found = results and prompts.text("found", results=shortened(results, task.context_tokens))
        messages = [*own_turns(task, "\n\n".join(filter(None, [task.text, *added, found])))]
    ending = Message(role="assistant", content=_ending(task, end))
    attached = (each.model_copy(update={"task": each.task or id}) for each in task.all_attachments)
    branches = branches_among(end.artifacts)
    made = {task.project: branches[-1]} if task.project and branches else {}
    lasting = {
        "state": task.latest_state,
        "state_shown": not stand_in,
        "attachments": tuple(attached)[-_MOST_ATTACHMENTS:],
        "branches": history.branches | made,
    }
    return history.plus(*(_of_task(id, m) for m in messages), ending).model_copy(update=lasting)


def _of_task(id: str, message: Message) -> Message:
    """Its images, as later tasks must name them."""
    own, named = f"{IMAGE_SCHEME}/", f"{IMAGE_SCHEME}{id}/"
    images = (i.model_copy(update={"url": i.url.replace(own, named, 1)}) for i in message.images)
    return message.model_copy(update={"images": tuple(images)})


def history_from_turns(turns: Sequence[TurnView]) -> ChatHistory:
    """A history from the turns' own words. A turn with no answer may have been blocked."""
    messages = (
        Message(role=role, content=text)
        for turn in turns
        if turn.answer and not turn.fallback
        for role, text in zip(_SPEAKERS, (turn.text, turn.answer), strict=True)
    )
    state = next((turn.state for turn in reversed(turns) if turn.state is not None), None)
    return ChatHistory(messages=tuple(messages), state=state)


def _ending(task: Task, end: TaskClosed) -> str:
    """A chat's tool calls are in its messages. Of any other task, only this says what it did."""
    made = (a for a in end.artifacts if a.changed and a.kind not in ("diff", "verification"))
    changed = "" if task.is_chat else "\n".join(map(describe_artifact, made))
    answer, note = end.answer, "" if isinstance(end, TaskCompleted) else "[The task was cancelled.]"
    if isinstance(end, TaskFailed) and end.failure.kind == "incomplete":
        note = ""  # Its answer says what is missing.
    elif isinstance(end, TaskFailed):
        answer, note = "", f"[The task failed. {shortened(end.failure.message, 300)}]"
    return "\n\n".join(filter(None, [answer, changed, note]))
