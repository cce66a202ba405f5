"""What a call's next attempt sends, and whether there is one."""

from shunter.runtime.effects import Work
from shunter.runtime.prompts import Prompts
from shunter_schemas import Chat, LlmRetrying, Message, Response

from .faults import NO_NATIVE_TOOLS, Fault

MAX_REPAIRS = 2
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 30.0


def next_chat(prompts: Prompts, chat: Chat, work: Work) -> Chat:
    """The request, followed by each reply that could not be used and what was wrong with it."""
    turns: list[Message] = []
    for setback in work.setbacks:
        if isinstance(setback, LlmRetrying) and setback.failure.kind == "unparsable":
            if said := _as_text(setback.response):
                turns.append(Message(role="assistant", content=said))
            repair = prompts.text("repair", problem=setback.failure.message)
            turns.append(Message(role="user", content=repair))
    return chat.model_copy(update={"messages": (*chat.messages, *turns)})


def wait_before_retry(work: Work, fault: Fault, attempts: int) -> float | None:
    """Seconds until the next attempt, or None if the call has failed for good."""
    if not fault.retry:
        return None
    if fault.failure.kind == "unparsable":
        return 0 if work.count("unparsable") < MAX_REPAIRS else None
    if fault.failure.code == NO_NATIVE_TOOLS and not refused_tools(work):
        return 0
    failed = work.count("request_failed", "rate_limited")
    if failed + 1 >= attempts:
        return None
    return fault.wait if fault.wait is not None else min(_FIRST_WAIT * 2.0**failed, _LONGEST_WAIT)


def refused_tools(work: Work) -> bool:
    """The server has said that this model takes no tools."""
    return any(setback.failure.code == NO_NATIVE_TOOLS for setback in work.setbacks)


def _as_text(response: Response) -> str:
    calls = (f"{call.name}({call.arguments})" for call in response.tool_calls)
    return "\n".join([response.text, *calls]).strip()
