"""Recovers the tool calls that a model wrote as text, and that its server failed to parse."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from shunter.base.text import parse_json
from shunter_schemas import ToolSpec

from ..faults import unparsable

WrittenCall: TypeAlias = tuple[str, str, Any]
"""An id, which is empty, a name and the arguments."""

_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
# An atomic group, as Debian 12's Python gets a possessive repeat of a group wrong.
_TAGGED = r"<tool_call>\s*+(?P<json>[\[{](?>(?:(?!</?tool_call>).)*))</tool_call>"
# One pass from the left, so that code in a call's arguments is not taken for a quotation.
_CALL_OR_QUOTATION = re.compile(
    rf"(?P<call>{_TAGGED})|(?P<fence>`{{3,16}}|~{{3,16}}).*?(?:(?P=fence)|\Z)|`[^`\n]+`|^ *>[^\n]*",
    re.DOTALL | re.MULTILINE,
)
_MARKERS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>", "to=functions.")
_MISTRAL = re.compile(r"([\w.-]+)\[ARGS\](.*)", re.DOTALL)
_GPT_OSS = re.compile(
    r"(?:<\|\w+\|>\w* ?)*to=functions\.([\w.-]++).*?<\|message\|>(.*?)(?:<\|call\|>)?", re.DOTALL
)


def written_calls(tools: Sequence[ToolSpec], text: str) -> list[WrittenCall]:
    """The calls in the text, if each names one of the tools. A quoted one is only an example.

    Raises a Fault for text that was meant as a call and can't be read, as that is no answer.
    """
    names = {tool.name for tool in tools}
    unquoted = _CALL_OR_QUOTATION.sub(lambda found: found["call"] or "", text)
    for form in (_as_json, _pythonic, _mistral, _gpt_oss):
        with suppress(ValueError):
            if (calls := form(unfenced(text).strip())) and all(c[1] in names for c in calls):
                return calls
    with suppress(ValueError):
        if (calls := _tagged(unquoted)) and all(call[1] in names for call in calls):
            return calls
    any_name = "|".join(map(re.escape, names))
    if listed := _list_at_end(any_name, text, unquoted):
        with suppress(ValueError):
            if (calls := _pythonic(listed)) and all(call[1] in names for call in calls):
                return calls
    if (
        listed
        or any(marker in unquoted for marker in _MARKERS)
        or re.search(
            rf'"(name|tool)"\s*:\s*"({any_name})"\s*,\s*"(arguments|parameters)"', unquoted
        )
        or re.fullmatch(rf"\[?({any_name})\(.*\)\]?", unfenced(text).strip(), re.DOTALL)
    ):
        message = "A tool call was written as text. Make a real call, or give your answer."
        raise unparsable("malformed_call", message)
    return []


def unfenced(text: str) -> str:
    """The text, less a code fence around the whole of it."""
    found = _FENCED.fullmatch(text.strip())
    return found[1].strip() if found and "\n```" not in found[1] else text


def _list_at_end(any_name: str, text: str, unquoted: str) -> str | None:
    """A list of calls in Python's style with which the text ends, unless it is quoted."""
    if not text.rstrip().endswith("]") or not unquoted.rstrip().endswith(")]"):
        return None
    start = re.compile(rf"\[\s*({any_name})\(")
    found = start.search(text) if start.search(unquoted) else None
    return text[found.start() :].strip() if found else None


def _tagged(text: str) -> list[WrittenCall]:
    parts = [found["json"] for found in re.finditer(_TAGGED, text, re.DOTALL)]
    if len(parts) != text.count("<tool_call>"):
        raise ValueError("a call is not closed")
    return [call for part in parts for call in _as_json(part)]


def _as_json(text: str) -> list[WrittenCall]:
    value = parse_json(text.removeprefix("<|python_tag|>").removeprefix("[TOOL_CALLS]"))
    return [_json_call(item) for item in (value if isinstance(value, list) else [value])]


def _json_call(value: Any) -> WrittenCall:
    match value:
        case {"function": dict(function)}:
            return _json_call(function)
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            return "", name, given
    raise ValueError("it is no call")


def _pythonic(text: str) -> list[WrittenCall]:
    """Llama's form: `[read_file(path="a"), …]`."""
    with suppress(SyntaxError, TypeError, RecursionError, MemoryError):
        if text.startswith("[") and isinstance(body := ast.parse(text, mode="eval").body, ast.List):
            return [_python_call(item) for item in body.elts]
    return []


def _python_call(node: ast.expr) -> WrittenCall:
    match node:
        case ast.Call(func=ast.Name(id=name), args=[], keywords=given) if all(k.arg for k in given):
            return "", name, json.dumps({k.arg: ast.literal_eval(k.value) for k in given})
    raise ValueError("it is no call with named, literal arguments")


def _mistral(text: str) -> list[WrittenCall]:
    before, *parts = text.split("[TOOL_CALLS]")
    calls = [("", found[1], found[2]) for part in parts if (found := _MISTRAL.fullmatch(part))]
    return calls if not before and len(calls) == len(parts) else []


def _gpt_oss(text: str) -> list[WrittenCall]:
    return [("", found[1], found[2])] if (found := _GPT_OSS.fullmatch(text)) else []
