"""Triage asks a model one question, and passes the answer to the planner."""

from shunter.runtime.prompts import Prompts, reply_schema, user_turns
from shunter_schemas import (
    CANCELLED,
    TRIAGE,
    CancelRequested,
    Chat,
    Envelope,
    Event,
    Failure,
    InputIgnored,
    LlmCompleted,
    LlmFailed,
    LlmRequested,
    TaskSubmitted,
    TaskTriaged,
    TriageFailed,
    TriageReply,
)

from .state import Triage


def react(prompts: Prompts, triage: Triage, message: Envelope) -> Event:
    match event := message.data:
        case TaskSubmitted():
            return _classify(prompts, event)
        case CancelRequested() if triage.call:
            return CancelRequested(child=triage.call, reply_to=TRIAGE)
        case CancelRequested():
            return TriageFailed(failure=CANCELLED)
        case LlmCompleted() | LlmFailed() if triage.cancelling:
            return TriageFailed(failure=CANCELLED)
        case LlmCompleted():
            return TaskTriaged(**dict(TriageReply.model_validate(event.parsed)))
        case LlmFailed():
            return TriageFailed(failure=event.failure)
    return InputIgnored(input=message.type)


def give_up(triage: Triage, message: Envelope, failure: Failure) -> Event:
    if triage.call and not triage.cancelling:
        return CancelRequested(child=triage.call, reply_to=TRIAGE)
    return TriageFailed(failure=failure)


def _classify(prompts: Prompts, task: TaskSubmitted) -> LlmRequested:
    return LlmRequested(
        call="triage-call-1",
        reply_to=TRIAGE,
        action="triage",
        priority=task.priority,
        project=task.project,
        chat=Chat(
            messages=(*prompts.messages("triage"), *user_turns(task, task.text)),
            reply_schema=reply_schema("triage", TriageReply),
        ),
    )
