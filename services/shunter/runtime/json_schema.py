"""Checks a model's JSON against a schema, and words the faults so that the model can mend them."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from shunter_schemas import Json, ToolSpec


def violations(schema: Json, value: Any) -> str:
    """The first few ways in which `value` breaks `schema`; empty if it is valid."""
    errors = islice(_errors(schema, value), 5)
    return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors)


def _errors(schema: Json, value: Any) -> Iterator[ValidationError]:
    # With an empty registry a `$ref` to a URL is an error, and never a download.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    return validator.iter_errors(value)


def misfit(tool: ToolSpec, arguments: Json) -> str | None:
    """What is wrong with the arguments, if anything is."""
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


def without(schema: Json, names: Collection[str]) -> Json:
    """An object's schema, less these properties."""
    properties = {k: v for k, v in schema.get("properties", {}).items() if k not in names}
    required = [name for name in schema.get("required", ()) if name not in names]
    return schema | {"type": "object", "properties": properties, "required": required}


def flaw_in(schema: Json) -> str | None:
    """Why nothing can be checked against this schema, if so."""
    try:
        dialect: Any = validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)  # Python's `re` is not the measure.
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:300]}"
    return None


def flaw_in_own_schema(schema: Json) -> str | None:
    """For a schema that only Shunter checks against, so that every part of it must work here."""
    if flaw := flaw_in(schema):
        return f"it is no JSON schema: {flaw}"
    try:
        root = DRAFT202012.create_resource(schema)
        _try_parts(root, Registry().resolver_with_root(root))
        list(_errors(schema, {}))
    except Unresolvable as error:
        return f"its $ref to {error.ref!r} leads nowhere."
    except re.error as error:
        return f"Python can't use its pattern {error.pattern!r}: {error.msg}."
    except RecursionError:
        return "it refers to itself without end."
    return None


def _try_parts(part: Resource[Any], resolver: Any) -> None:
    if isinstance(schema := part.contents, dict):
        resolver.lookup(schema.get("$ref", "#"))
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            re.compile(pattern)
        for inner in part.subresources():
            _try_parts(inner, resolver.in_subresource(inner))


def flaw_in_reply_schema(schema: Json) -> str | None:
    if flaw := flaw_in_own_schema(schema):
        return flaw
    if inlined(schema).get("type") != "object":  # Providers enforce no other.
        return 'a reply is an object, so its "type" must be "object".'
    return None
