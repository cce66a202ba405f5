"""Reads what users send, and says what is wrong with it."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from shunter_schemas.limits import MAX_BODY_BYTES, MB

from .errors import Invalid, Malformed, TooLarge, suggest
from .text import parse_json

M = TypeVar("M", bound=BaseModel)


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
            cause = problem["msg"].removeprefix("Value error, ") + "."
            if problem["type"] == "extra_forbidden":
                *path, name = problem["loc"]
                cause = (
                    f"unknown field. {suggest(str(name)[:80], _inner(shape, path).model_fields)}"
                )
            elif problem.get("ctx", {}).get("pattern") == r"\S":
                cause = "it is empty."
            problems.append(f"{field}: {cause}" if field else cause[0].upper() + cause[1:])
            fields[field] = cause
        raise Invalid(" ".join(problems), fields) from None


def _inner(shape: type[BaseModel], path: list[int | str]) -> type[BaseModel]:
    """The model of an optional field."""
    for name in path:
        shape, *_ = get_args(shape.model_fields[str(name)].annotation)
    return shape
