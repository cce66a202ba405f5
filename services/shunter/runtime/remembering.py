"""What a conversation keeps of a turn that has ended."""

from shunter_schemas import (
    ChatHistory,
    Message,
    Task,
    TaskClosed,
    TaskCompleted,
    TaskFailed,
)

from . import chats
from .prompts import Prompts, describe_artifact, own_turns
from .text import shortened

_LONGEST_FAILED = 2000


def remembered(
    prompts: Prompts, task: Task, history: ChatHistory, said: tuple[Message, ...], end: TaskClosed
) -> ChatHistory:
    """The history after the turn. Its messages are as they were sent, so the next prompt extends
    this one."""
    asked = chats.opening(prompts, task, history) if task.is_chat else own_turns(task, task.text)
    whole = asked
    cause = end.failure if isinstance(end, TaskFailed) else getattr(end, "fallback", None)
    if cause or not isinstance(end, TaskCompleted):  # Its size may be why it failed.
        asked = tuple(
            Message(role=each.role, content=shortened(each.content, _LONGEST_FAILED))
            for each in asked
        )
    ending = Message(role="assistant", content=_ending(task, end))
    shown = {"state": task.latest_state, "state_shown": asked == whole}
    return history.plus(*asked, *said, ending).model_copy(update=shown)


def _ending(task: Task, end: TaskClosed) -> str:
    """A chat's tool calls are in its messages. Of any other task, only this says what it did."""
    made = (a for a in end.artifacts if a.changed and a.kind not in ("diff", "verification"))
    changed = "" if task.is_chat else "\n".join(map(describe_artifact, made))
    note = "" if isinstance(end, TaskCompleted) else "[The task was cancelled.]"
    if isinstance(end, TaskFailed):
        note = f"[The task failed. {shortened(end.failure.message, 300)}]"
    return "\n\n".join(filter(None, [end.answer, changed, note]))
