"""Checks a model's JSON against a schema, and words the faults so that the model can mend them."""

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
    return f"The arguments don't fit the schema of {tool.name}: {problems}" if problems else None


def flaw_in(schema: Json) -> str | None:
    """Why nothing can be checked against this schema, if so."""
    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"{error.json_path}: {error.message[:300]}"
    return None
