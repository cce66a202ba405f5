"""A conversation's history after a turn has ended."""

from collections.abc import Sequence
from typing import Final

from shunter.base.text import shortened
from shunter_schemas import (
    ChatHistory,
    Message,
    Task,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
    TurnView,
)

from . import chats
from .prompts import Prompts, describe_artifact, own_turns
from .tokens import TOO_LONG

_SPEAKERS: Final = ("user", "assistant")
_BLOCKED = "[A message that the provider blocked.]"
_KEPT_OF_TOO_LONG = 2000


def history_after(
    prompts: Prompts, task: Task, history: ChatHistory, said: tuple[Message, ...], end: TaskClosed
) -> ChatHistory:
    """The history after the turn, with its messages as they were sent.

    Left out is only what would fail every later turn too.
    """
    cause = end.failure if isinstance(end, TaskFailed) else getattr(end, "fallback", None)
    stand_in = None
    if cause and cause.kind == "safety_blocked":
        stand_in = _BLOCKED
    elif cause and cause.code == TOO_LONG:
        stand_in = shortened(task.text, _KEPT_OF_TOO_LONG)
    if stand_in:
        messages = [Message(role="user", content=stand_in)]
    else:
        asked = (
            chats.opening(prompts, task, history) if task.is_chat else own_turns(task, task.text)
        )
        messages = [*asked, *said]
    ending = Message(role="assistant", content=_ending(task, end))
    shown = {"state": task.latest_state, "state_shown": not stand_in}
    return history.plus(*messages, ending).model_copy(update=shown)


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
