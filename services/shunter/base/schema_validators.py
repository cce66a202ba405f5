"""JSON Schema validators that take linear time, whatever callers and models write."""

import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import deepcopy
from fractions import Fraction
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, _keywords, _legacy_keywords, _utils
from jsonschema.validators import extend, validator_for
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT202012

from shunter_schemas import Json

_LEAST_REFERENCES, _REFERENCES_A_CHARACTER = 5000, 2
_references_left: ContextVar[int] = ContextVar("references_left")


class TooManyReferences(Exception):
    """References that branch and join again take exponential time."""


def validator_to_check(schema: Json, value: Any) -> Any:
    """It may follow references in proportion to the size of both, and raises TooManyReferences."""
    dialect, text = validator_for(schema, Draft202012Validator), json.dumps(schema)
    if '"$schema"' in text:  # Wherever it stands, the library goes back to its own validator.
        for part in list(parts_of(schema := deepcopy(schema))):
            part.pop("$schema", None)
    size = len(text) + len(json.dumps(value))
    _references_left.set(_LEAST_REFERENCES + _REFERENCES_A_CHARACTER * size)
    # With an empty registry a `$ref` to a URL is an error, and never a download.
    return _extended(dialect)(schema, registry=Registry())


def parts_of(schema: Json) -> Iterator[Json]:
    """A valid schema, and every schema in it."""
    parts = [Resource.from_contents(schema, DRAFT202012)]
    while parts:
        if isinstance((part := parts.pop()).contents, dict):
            yield part.contents
            parts += part.subresources()


@lru_cache(maxsize=256)
def matcher_for(pattern: str) -> Callable[[str], bool] | None:
    """With Rust's engine, which never backtracks. None for a pattern that would need to."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return None


def _search(pattern: str, text: str) -> bool:
    """A pattern that can't be used here is left to the tool's own server."""
    return (matches := matcher_for(pattern)) is None or matches(text)


# Four keywords match patterns, and the library has no option for its engine.
for _module in (_keywords, _legacy_keywords, _utils):
    vars(_module)["re"] = SimpleNamespace(search=_search)


@cache
def _extended(dialect: Any) -> Any:
    own = {"multipleOf": _multiple_of, "uniqueItems": _unique_items}
    references = dialect.VALIDATORS.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}
    return extend(dialect, own | {key: _counted(dialect.VALIDATORS[key]) for key in references})  # type: ignore[no-untyped-call]


def _counted(follow: Callable[..., Iterator[ValidationError]]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Iterator[ValidationError]:
        if not (left := _references_left.get()):
            raise TooManyReferences
        _references_left.set(left - 1)
        return follow(*arguments)

    return counted


def _multiple_of(validator: Any, step: float, value: Any, _: Json) -> Iterator[ValidationError]:
    """In floating point, 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _unique_items(validator: Any, wanted: bool, value: Any, _: Json) -> Iterator[ValidationError]:
    """The library compares every object with every other."""
    if wanted and validator.is_type(value, "array") and len(set(map(_frozen, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value
