"""A call's decisions: the next attempt's prompt, retries, and resuming after a pause."""

from shunter.engine.effect_state import EffectState
from shunter.prompting.prompts import Prompts
from shunter_schemas import (
    PROGRAM_TURN,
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

from .faults import NO_NATIVE_TOOLS
from .replies import schema_tools

ENTRANCE = "calls"
MAX_PREEMPTIONS = 3
_MAX_PREEMPTIONS_OF_A_LINE = 30


def chat_to_send(
    prompts: Prompts, request: LlmRequested, state: EffectState, *, native_tools: bool
) -> Chat:
    chat = _with_repairs(prompts, request.chat, state)
    if native_tools or not chat.tools:
        return _insisting(chat, state)
    # Made to choose, such a model picks some tool even for a plain question, and can't stream.
    if request.action == "answer" and not any(message.tool_calls for message in chat.messages):
        return chat.model_copy(update={"tools": ()})
    return schema_tools.adapt(prompts, chat)


def _with_repairs(prompts: Prompts, chat: Chat, state: EffectState) -> Chat:
    """The request, followed by each reply that could not be used and what was wrong with it."""
    turns: list[Message] = []
    for failed_attempt in state.failed_attempts:
        if isinstance(failed_attempt, LlmRetrying) and failed_attempt.failure.kind == "unparsable":
            if said := _as_text(failed_attempt.response):
                turns.append(Message(role="assistant", content=said))
            repair = prompts.text("repair", problem=failed_attempt.failure.message)
            turns.append(Message(role="user", content=repair))
    return chat.model_copy(update={"messages": (*chat.messages, *turns)})


def _insisting(chat: Chat, state: EffectState) -> Chat:
    """The chat, with its schema enforced by the server once a reply has missed it."""
    if chat.reply_schema is None or chat.reply_schema.enforced or not state.count("unparsable"):
        return chat
    schema = chat.reply_schema.model_copy(update={"enforced": True})
    return chat.model_copy(update={"reply_schema": schema, "tool_choice": "none"})


def resume(paused: Pause, number: int) -> LlmResumed:
    """Whatever the answer was: routing and the ledger read it for themselves."""
    call = paused.reply_to.lane
    return LlmResumed(call=call, queue=ENTRANCE, request=paused.request, number=number)


def may_be_preempted(request: LlmRequested, state: EffectState) -> bool:
    """A program's request can't be made again. A batch's line is in no hurry."""
    if request.priority == "foreground" or (request.outside and request.action == PROGRAM_TURN):
        return False
    most = _MAX_PREEMPTIONS_OF_A_LINE if is_in_a_batch(request) else MAX_PREEMPTIONS
    return state.count("preempted") < most


def is_in_a_batch(request: LlmRequested) -> bool:
    return request.outside is not None and request.outside.batch is not None


def caller_is_back(request: LlmRequested, result: Event) -> bool | None:
    """Whether another call will follow this one. Only an outside program keeps us guessing."""
    if request.outside and request.outside.batch:
        return request.outside.batch.is_followed
    if not isinstance(result, LlmCompleted):
        return isinstance(result, LlmRetrying) and not result.wait
    if result.tool_calls:
        return True
    return None if request.outside else request.channel != "answer"


def in_task(request: LlmRequested) -> bool:
    """Whether a person can be asked for approval to spend."""
    in_one = request.outside is None or request.job is not None
    return in_one and not request.unattended


def is_textless(request: LlmRequested) -> bool:
    return request.outside is not None and request.outside.textless


def refused_tools(state: EffectState, model: str) -> bool:
    """The server has said that this model takes no tools."""
    return model in failed_with(state, NO_NATIVE_TOOLS)


def retries(state: EffectState) -> list[LlmRetrying]:
    return [each for each in state.failed_attempts if isinstance(each, LlmRetrying)]


def failed_with(state: EffectState, *codes: str) -> frozenset[str]:
    """The models on which an attempt has failed in one of these ways."""
    return frozenset(r.model for r in retries(state) if r.model and r.failure.code in codes)


def _as_text(response: Response) -> str:
    calls = (f"{call.name}({call.arguments})" for call in response.tool_calls)
    return "\n".join([response.text, *calls]).strip()
