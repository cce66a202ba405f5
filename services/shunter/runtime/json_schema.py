"""Checks a model's JSON against a schema, and words the faults so that the model can mend them."""

import re
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from shunter_schemas import Json, ToolSpec


def violations(schema: Json, value: Any) -> str:
    """The first few ways in which `value` breaks `schema`; empty if it is valid."""
    # With an empty registry a `$ref` to a URL is an error, and never a download.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    errors = islice(validator.iter_errors(value), 5)
    return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors)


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


def flaw_in(schema: Json) -> str | None:
    """Why nothing can be checked against this schema, if so."""
    try:
        dialect: Any = validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)  # Python's `re` is not the measure.
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:300]}"
    return None
