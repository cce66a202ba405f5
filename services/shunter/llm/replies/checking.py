"""Checks a whole response against what was asked, and makes it a reply or a fault."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from referencing.exceptions import Unresolvable

from shunter.base.json_schema import violations
from shunter.base.text import parse_json
from shunter_schemas import Chat, Json, Response, ToolCall

from ..faults import Fault, refused, unparsable
from .written_calls import unfenced, written_calls


@dataclass(frozen=True)
class Reply:
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    parsed: Json | None = None
    cut: bool = False


def check(chat: Chat, response: Response, call: str) -> Reply:
    """The reply in `response`. Raises a Fault if there is none that can be used."""
    cut = _check_ending(chat, response)
    if chat.reply_schema and not (chat.tools and response.tool_calls):
        value = _structured(chat.reply_schema.json_schema, response.text)
        return Reply(unfenced(response.text), parsed=value if isinstance(value, dict) else None)
    if response.tool_calls and not (chat.tools or response.text.strip()):
        raise unparsable("malformed_call", "There are no tools to call. Give your answer.")
    if response.tool_calls:
        wanted = [(c.id, c.name, c.arguments) for c in response.tool_calls]
        return Reply(response.text, tool_calls(wanted, call))
    if chat.tools and (written := written_calls(chat.tools, response.text)):
        if cut:
            raise _cut_off()
        return Reply(tool_calls=tool_calls(written, call))
    return Reply(response.text, cut=cut)


def as_it_came(response: Response) -> Reply:
    """An outside call's reply, for the log. A malformed call stands only in the response."""
    calls: tuple[ToolCall, ...] = ()
    with suppress(Fault):
        calls = tool_calls([(c.id, c.name, c.arguments) for c in response.tool_calls], "call")
    return Reply(response.text, calls, cut=response.finish_reason == "length")


def tool_calls(wanted: list[tuple[str, str, Any]], call: str) -> tuple[ToolCall, ...]:
    """Calls from ids, names and arguments. An id that is missing or repeated is replaced."""
    calls: dict[str, ToolCall] = {}
    for number, (id, name, arguments) in enumerate(wanted, start=1):
        try:
            if isinstance(arguments, str):
                arguments = parse_json(arguments.strip() or "{}")
            if not name or not isinstance(arguments, dict):
                raise ValueError("it needs a name, and a JSON object as its arguments")
        except ValueError as error:
            raise unparsable("malformed_call", f"A tool call is malformed: {error}.") from None
        id = id if id and id not in calls else f"{call}-{number}"
        calls[id] = ToolCall(id=id, name=name, arguments=arguments)
    return tuple(calls.values())


def _check_ending(chat: Chat, response: Response) -> bool:
    """Whether the response is plain text that was cut off."""
    has_content = bool(response.text.strip() or response.tool_calls)
    match response.finish_reason:
        case "content_filter":
            raise Fault("safety_blocked", "reply", "The reply was blocked for safety.", retry=False)
        case "malformed_call":
            raise unparsable("malformed_call", "A tool call is malformed.")
        case None | "error" | "abort" | "schema_enforcement_failed":
            code = "incomplete" if has_content or response.finish_reason else "no_candidate"
            raise Fault("request_failed", code, "The server sent no whole reply.", retry=True)
        case "length" if chat.reply_schema or response.tool_calls or not has_content:
            raise _cut_off()
        case _ if not has_content:
            raise unparsable("empty", "The reply is empty.")
    return response.finish_reason == "length"


def _cut_off() -> Fault:
    message = "The reply was cut off by the output limit. Raise max_output_tokens."
    return Fault("unparsable", "cut_off", message, retry=False)


def _structured(schema: Json, text: str) -> Any:
    try:
        value = parse_json(unfenced(text))
    except ValueError as error:
        raise unparsable("invalid_json", f"The reply is not valid JSON: {error}.") from None
    try:
        problems = violations(schema, value)
    except Unresolvable as error:
        raise refused(
            "invalid_schema", f"The schema has a $ref that leads nowhere: {error.ref}"
        ) from None
    if problems:
        raise unparsable("invalid_reply", f"The reply does not fit the schema: {problems}")
    return value
