"""Triage asks a model one question, and passes the answer to the planner.

Before that, a conversation's old turns may be due for a summary.
"""

from shunter.prompting import chats, compaction
from shunter.prompting.compaction import Window
from shunter.prompting.prompts import Prompts, extended, own_turns, reply_schema, user_turns
from shunter_schemas import (
    CANCELLED,
    TRIAGE,
    CancelRequested,
    Chat,
    ChatHistory,
    Envelope,
    Event,
    Failure,
    Handling,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    Sampling,
    Task,
    TaskSubmitted,
    TaskTriaged,
    TriageFailed,
    TriageReply,
    TurnAccepted,
    TurnStarted,
)

from .state import Triage


def next_event(prompts: Prompts, triage: Triage) -> Event | None:
    if (task := triage.turn) is None or triage.awaited:
        return None
    if (window := _window(prompts, task)).due:
        return _call(triage, task, compaction.ACTION, window.summary_request(prompts))
    return _unclassified(task) or _classify(prompts, triage, task)


def react(prompts: Prompts, triage: Triage, message: Envelope) -> Event:
    turn, awaited = triage.turn, triage.awaited
    match event := message.data:
        case TaskSubmitted(history=ChatHistory()):  # The fork of a turn.
            return _as_turn(event.task)
        case TaskSubmitted():
            return _unclassified(event) or _classify(prompts, triage, event)
        case TurnStarted(task=task):
            return _as_turn(task)
        case CancelRequested() if awaited:
            return CancelRequested(child=awaited.cancel_route, reply_to=TRIAGE)
        case CancelRequested():
            return TriageFailed(failure=CANCELLED)
        case LlmCompleted() | LlmFailed() if triage.cancelling:
            return TriageFailed(failure=CANCELLED)
        case LlmCompleted() | LlmFailed() if turn and awaited and _summarises(awaited):
            return _window(prompts, turn).compacted(event)
        case LlmCompleted():
            reply = TriageReply.model_validate(event.parsed)
            return TaskTriaged(**dict(reply), history=turn.history if turn else None)
        case LlmFailed(failure=failure):
            overflow = _window(prompts, turn).overflowed(failure) if turn else None
            return overflow or TriageFailed(failure=failure)
    return InputIgnored(input=message.type)


def give_up(triage: Triage, message: Envelope, failure: Failure) -> Event:
    if triage.awaited and not triage.cancelling:
        return CancelRequested(child=triage.awaited.cancel_route, reply_to=TRIAGE)
    return TriageFailed(failure=failure)


def _summarises(call: LlmRequested) -> bool:
    return call.action == compaction.ACTION


def _as_turn(task: Task) -> Event:
    """A chat's goal summarises its own history. Any other turn's may be due for that here."""
    goes_on = _unclassified(task) if task.action or task.is_chat else None
    return goes_on or TurnAccepted(task=task)


def _unclassified(task: Task) -> TaskTriaged | None:
    kind: Handling | None = "action" if task.action else "chat" if task.is_chat else task.kind
    if kind is None:
        return None
    return TaskTriaged(
        kind=kind,
        complexity="simple",
        language=chats.OWN_LANGUAGE,
        history=task.history,
    )


def _window(prompts: Prompts, task: Task) -> Window:
    """The history gets less than the whole context, as a goal adds its tools and their results."""
    return Window(
        "conversation",
        task.history or ChatHistory(),
        before=Chat(messages=chats.instructions(prompts, task)),
        after=own_turns(task, task.text),
        context=task.context_tokens * 2 // 3,
        most_messages=task.history_messages,
    )


def _classify(prompts: Prompts, triage: Triage, task: Task) -> LlmRequested:
    system = prompts.messages("triage")
    if task.history:
        system = extended(system, prompts.text("follow_up"))
    given = [f'the files of the project "{task.project}"'] if task.project else []
    given += [f'the files of the project "{name}"' for name in task.also_read]
    given += ["attached files"] if task.all_attachments else []
    given += [f"tools for {', '.join(task.outside_tools)}"] if task.outside_tools else []
    if given:
        system = extended(system, prompts.text("triage_tools", tools=", and ".join(given)))
    turns = (turn.model_copy(update={"images": ()}) for turn in user_turns(task, task.text))
    chat = Chat(
        messages=(*system, *turns),
        reply_schema=reply_schema("triage", TriageReply),
        sampling=Sampling(think=False),
        grows=task.history is not None,
    )
    return _call(triage, task, "triage", chat)


def _call(triage: Triage, task: Task, action: str, chat: Chat) -> LlmRequested:
    return LlmRequested(
        call=f"triage-call-{triage.calls + 1}",
        reply_to=TRIAGE,
        action=action,
        priority=task.priority,
        project=task.project,
        model=task.model,
        chat=chat,
    )
