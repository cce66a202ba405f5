"""What a call's next attempt sends, whether there is one, and how it goes on after a pause."""

from shunter.runtime.effects import Work
from shunter.runtime.prompts import Prompts
from shunter.runtime.subjects import NOBODY
from shunter_schemas import (
    Chat,
    Event,
    LlmCompleted,
    LlmRequested,
    LlmResumed,
    LlmRetrying,
    Message,
    Pause,
    Response,
)

from . import schema_tools
from .faults import NO_NATIVE_TOOLS, Fault

ENTRANCE = "calls"
MAX_REPAIRS = 2
MAX_PREEMPTIONS = 3
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0


def chat_to_send(prompts: Prompts, asked: Chat, work: Work, *, native_tools: bool) -> Chat:
    chat = _with_repairs(prompts, asked, work)
    if chat.tools and not native_tools:
        return schema_tools.adapt(prompts, chat)
    return _insisting(chat, work)


def _with_repairs(prompts: Prompts, chat: Chat, work: Work) -> Chat:
    """The request, followed by each reply that could not be used and what was wrong with it."""
    turns: list[Message] = []
    for setback in work.setbacks:
        if isinstance(setback, LlmRetrying) and setback.failure.kind == "unparsable":
            if said := _as_text(setback.response):
                turns.append(Message(role="assistant", content=said))
            repair = prompts.text("repair", problem=setback.failure.message)
            turns.append(Message(role="user", content=repair))
    return chat.model_copy(update={"messages": (*chat.messages, *turns)})


def _insisting(chat: Chat, work: Work) -> Chat:
    """Once a reply has missed a schema that was only checked, the server enforces it."""
    if chat.reply_schema is None or chat.reply_schema.enforced or not work.count("unparsable"):
        return chat
    schema = chat.reply_schema.model_copy(update={"enforced": True})
    return chat.model_copy(update={"reply_schema": schema, "tool_choice": "none"})


def wait_before_retry(work: Work, fault: Fault, model: str, attempts: int) -> float | None:
    """Seconds until the next attempt on this model, or None if there is to be none."""
    if not fault.retry:
        return None
    if fault.failure.kind == "unparsable":
        return 0 if work.count("unparsable") < MAX_REPAIRS else None
    if fault.failure.code == NO_NATIVE_TOOLS and not refused_tools(work, model):
        return 0
    failed = sum(
        retry.model == model and retry.failure.kind in ("request_failed", "rate_limited")
        for retry in retries(work)
    )
    if failed + 1 >= attempts:
        return None
    backoff = min(_FIRST_WAIT * 2.0 ** min(failed, 16), _LONGEST_WAIT)
    return backoff if fault.wait is None else fault.wait


def resume(paused: Pause, number: int) -> LlmResumed:
    """Whatever the answer was: routing and the ledger read it for themselves."""
    call = paused.reply_to.lane
    return LlmResumed(call=call, queue=ENTRANCE, request=paused.request, number=number)


def may_be_preempted(request: LlmRequested, work: Work) -> bool:
    return request.priority == "background" and work.count("preempted") < MAX_PREEMPTIONS


def caller_is_back(request: LlmRequested, result: Event) -> bool | None:
    """Whether another call will follow this one. Only an outside program keeps us guessing."""
    if not isinstance(result, LlmCompleted):
        return isinstance(result, LlmRetrying) and not result.wait
    if result.tool_calls:
        return True
    return None if request.reply_to.queue == NOBODY else request.channel != "answer"


def in_task(request: LlmRequested) -> bool:
    """Whether a person can be asked for leave to spend."""
    in_one = request.reply_to.queue != NOBODY or request.job is not None
    return in_one and not request.unattended


def refused_tools(work: Work, model: str) -> bool:
    """The server has said that this model takes no tools."""
    return model in failed_with(work, NO_NATIVE_TOOLS)


def retries(work: Work) -> list[LlmRetrying]:
    return [each for each in work.setbacks if isinstance(each, LlmRetrying)]


def failed_with(work: Work, code: str) -> frozenset[str]:
    """The models on which an attempt has failed in this way."""
    return frozenset(r.model for r in retries(work) if r.model and r.failure.code == code)


def _as_text(response: Response) -> str:
    calls = (f"{call.name}({call.arguments})" for call in response.tool_calls)
    return "\n".join([response.text, *calls]).strip()
