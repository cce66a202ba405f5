"""Reads what users send, and says what is wrong with it."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from shunter_schemas.limits import MAX_BODY_BYTES, MB

from .errors import Invalid, Malformed, TooLarge, suggest
from .text import parse_json, sentence

M = TypeVar("M", bound=BaseModel)

_CAUSES = {
    "missing": "it is required.",
    "greater_than": "it must be more than {gt}.",
    "greater_than_equal": "it must be at least {ge}.",
    "less_than": "it must be less than {lt}.",
    "less_than_equal": "it must be at most {le}.",
    "too_long": "it has {actual_length} items, and the limit is {max_length}.",
    "string_type": "it must be a text.",
    "int_*": "it must be a whole number.",
    **dict.fromkeys(
        ("float_*", "finite_*", "decimal_parsing", "decimal_type"), "it must be a number."
    ),
    "bool_*": "it must be true or false.",
    "date_*": 'it must be a date, such as "2030-01-31".',
    **dict.fromkeys(
        ("datetime_*", "timezone_*"), 'it must be a time, such as "2030-01-31T18:00:00Z".'
    ),
    **dict.fromkeys(("list_type", "tuple_type"), "it must be a list."),
    **dict.fromkeys(("dict_type", "model_type"), "it must be an object."),
}


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"The message is larger than the limit of {limit // MB} MB.")


def parse_body(body: bytes, limit: int = MAX_BODY_BYTES) -> Any:
    if len(body) > limit:
        raise too_large(limit)
    try:
        return parse_json(body)
    except ValueError as error:
        raise Malformed(f"The message is not usable JSON: {error}.") from None


def parse_as(shape: type[M], value: Any, example: str = '{"text": "Hello"}') -> M:
    if not isinstance(value, dict):
        raise Invalid(f"The message must be a JSON object, such as {example}.")
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        problems, fields = [], {}
        for problem in error.errors()[:5]:
            field = ".".join(str(part)[:80] for part in problem["loc"])
            cause = cause_of(problem)
            if problem["type"] == "extra_forbidden":
                *path, name = problem["loc"]
                cause = (
                    f"unknown field. {suggest(str(name)[:80], _inner(shape, path).model_fields)}"
                )
            problems.append(f"{field}: {cause}" if field else sentence(cause))
            fields[field] = cause
        raise Invalid(" ".join(problems), fields) from None


def cause_of(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors, as a sentence about its field."""
    kind, context = problem["type"], problem.get("ctx", {})
    if context.get("pattern") == r"\S" or (kind == "string_too_short" and not problem["input"]):
        return "it is empty."
    if cause := _CAUSES.get(kind) or _CAUSES.get(f"{kind.partition('_')[0]}_*"):
        return cause.format_map(context)
    words = re.sub("^(Input|String) should", "it must", problem["msg"])
    return words.removeprefix("Value error, ").removesuffix(".") + "."


def _inner(shape: type[BaseModel], path: list[int | str]) -> type[BaseModel]:
    """The model of an optional field."""
    for name in path:
        shape, *_ = get_args(shape.model_fields[str(name)].annotation)
    return shape
