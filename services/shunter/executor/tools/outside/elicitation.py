"""Puts an MCP server's request for input to the user, as one question for each field."""

from contextlib import suppress
from typing import Any

from mcp import types
from pydantic import TypeAdapter

from shunter.base.json_schema import argument_error
from shunter_schemas import Json, ToolSpec

from ..questions import Ask

_TRIES = 3
_TYPES: dict[str, type] = {"boolean": bool, "integer": int, "number": float}
_DECLINED = types.ElicitResult(action="decline")


async def elicit(ask: Ask, server: str, wish: types.ElicitRequestParams) -> types.ElicitResult:
    opening = f'The MCP server "{server}" asks: {wish.message}'
    if isinstance(wish, types.ElicitRequestURLParams):
        done = await ask(f"{opening}\n\nOpen {wish.url}, and answer here when you are done.")
        return _DECLINED if done is None else types.ElicitResult(action="accept")
    fields, required = (wish.requested_schema.get(key) or {} for key in ("properties", "required"))
    if not fields and await ask(opening) is None:
        return _DECLINED
    content: Json = {}
    for name, field in fields.items():
        question, problem = f"{opening}\n\n{_described(name, field, name in required)}", None
        for _ in range(_TRIES):
            if (answer := await ask(f"{problem or ''} {question}".strip())) is None:
                return _DECLINED
            value = _value(answer.strip(), field)
            given = {} if value is None else {name: value}
            schema = {"properties": {name: field}, "required": [name] if name in required else []}
            spec = ToolSpec(name=server, description="", parameters=schema)
            if not (problem := argument_error(spec, given)):
                content |= given
                break
        else:
            return types.ElicitResult(action="cancel")
    return types.ElicitResult(action="accept", content=content)


def _described(name: str, field: Json, required: bool) -> str:
    options = ["yes", "no"] if field.get("type") == "boolean" else list(_choices(field))
    parts = [field.get("title") or name, field.get("description"), " / ".join(options)]
    return ": ".join(filter(None, parts)) + ("" if required else " (optional)")


def _choices(field: Json) -> dict[str, Any]:
    """Each value, by the name that a person sees."""
    field = field.get("items", field)
    titled = (each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each)
    plain = {str(value): value for value in field.get("enum", ())}
    return plain | {str(each.get("title", each["const"])): each["const"] for each in titled}


def _value(answer: str, field: Json) -> Any:
    if not answer:
        return field.get("default")
    named = {name.casefold(): value for name, value in _choices(field).items()}
    if field.get("type") == "array":
        return [named.get(part.strip().casefold(), part.strip()) for part in answer.split(",")]
    with suppress(ValueError, KeyError):
        return TypeAdapter(_TYPES[field["type"]]).validate_python(answer)
    return named.get(answer.casefold(), answer)
