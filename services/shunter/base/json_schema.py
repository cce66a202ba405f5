"""Checks a model's JSON against a schema, and words the faults so that the model can fix them."""

import re
from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import cache
from itertools import count, islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import extend, validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from shunter_schemas import Json, ToolSpec


def violations(schema: Json, value: Any) -> str:
    """The first few ways in which `value` breaks `schema`; empty if it is valid."""
    errors = islice(_validator(schema).iter_errors(value), 5)
    return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors)


def _validator(schema: Json) -> Any:
    # With an empty registry a `$ref` to a URL is an error, and never a download.
    return _in_decimal(validator_for(schema, Draft202012Validator))(schema, registry=Registry())


@cache
def _in_decimal(dialect: Any) -> Any:
    """In floating point, 0.3 is no multiple of 0.1."""

    def multiple_of(validator: Any, step: float, value: Any, _: Json) -> Iterator[ValidationError]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value} is not a multiple of {step}")

    return extend(dialect, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]


def argument_error(tool: ToolSpec, arguments: Json) -> str | None:
    """The error in the arguments, if there is one."""
    try:
        problems = violations(tool.parameters, arguments)
    except Unresolvable as error:
        return f"The schema of {tool.name} refers to {error.ref!r}, which is not part of it."
    except RecursionError:
        return f"The schema of {tool.name} refers to itself without end."
    except re.error:  # A pattern in JavaScript's dialect. Then the tool's server has to check.
        return None
    return f"The arguments don't fit the schema of {tool.name}: {problems}" if problems else None


def inlined(schema: Json) -> Json:
    """A schema that only refers to one of its own definitions, with that in its place."""
    match str(schema.get("$ref")).split("/"):
        case ["#", table, name] if isinstance(found := schema.get(table, {}).get(name), dict):
            return {key: value for key, value in schema.items() if key != "$ref"} | found
    return schema


def self_contained(schema: Json, most_references: int = 200) -> Json:
    """The schema with each `$ref` replaced by its definition, and `true` by `{}`.

    A definition inside itself, or past the limit, keeps only its type and its description.
    """
    followed = count()

    def expand(part: Any, inside: tuple[str, ...]) -> Any:
        if not isinstance(part, dict):
            return [expand(item, inside) for item in part] if isinstance(part, list) else {}
        own = {key: value for key, value in part.items() if key not in ("$defs", "definitions")}
        if isinstance(ref := own.pop("$ref", None), str):
            target = referred(schema, ref)
            target = target if isinstance(target, dict) else {}
            if ref in inside or next(followed) >= most_references:
                target = {key: target[key] for key in ("type", "description") if key in target}
            return expand(target | own, (*inside, ref))
        for key in own.keys() & {"items", "anyOf", "oneOf", "allOf"}:
            own[key] = expand(own[key], inside)
        if isinstance(named := own.get("properties"), dict):
            allowed = (name for name in named if named[name] is not False)
            own["properties"] = {name: expand(named[name], inside) for name in allowed}
        return own

    return dict(expand(schema, ()))


def referred(schema: Any, ref: str) -> Any:
    """The part of the schema that a local `$ref` points to, if there is one."""
    for step in ref.split("/")[1:]:
        schema = schema.get(step) if isinstance(schema, dict) else None
    return schema if ref.startswith("#") else None


def without(schema: Json, names: Collection[str]) -> Json:
    """An object's schema, less these properties."""
    properties = {k: v for k, v in schema.get("properties", {}).items() if k not in names}
    required = [name for name in schema.get("required", ()) if name not in names]
    return schema | {"type": "object", "properties": properties, "required": required}


def schema_error(schema: Json) -> str | None:
    """Why nothing can be checked against this schema, if so."""
    if not isinstance(schema.get("$schema", ""), str):
        return "$schema: it must be a URL"
    try:
        dialect: Any = validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)  # Python's `re` is not the measure.
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:300]}"
    return None


def own_schema_error(schema: Json) -> str | None:
    """For a schema that only Shunter checks against, so that every part of it must work here."""
    if flaw := schema_error(schema):
        return f"it is no JSON schema: {flaw}"
    validator = _validator(schema)
    try:
        for part in parts_of(schema):
            for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
                re.compile(pattern)
            if "$ref" in part:
                list(validator.evolve(schema=part).iter_errors({}))
    except re.error as error:
        return f"Python can't use its pattern {error.pattern!r}: {error.msg}."
    except RecursionError:
        return "it refers to itself without end."
    except (Unresolvable, AttributeError, TypeError, ValueError):
        return f"its $ref to {part.get('$ref')!r} leads nowhere."
    return None


def parts_of(schema: Json) -> Iterator[Json]:
    """A valid schema, and every schema in it."""
    parts = [Resource.from_contents(schema, DRAFT202012)]
    while parts:
        if isinstance((part := parts.pop()).contents, dict):
            yield part.contents
            parts += part.subresources()


def reply_schema_error(schema: Json) -> str | None:
    if flaw := own_schema_error(schema):
        return flaw
    if inlined(schema).get("type") != "object":  # Providers enforce no other.
        return 'a reply is an object, so its "type" must be "object".'
    return None
