"""Checks a model's JSON against a schema, and words the faults so that the model can mend them."""

from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry

from shunter_schemas import Json


def violations(schema: Json, value: Any) -> str:
    """The first few ways in which `value` breaks `schema`; empty if it is valid."""
    # With an empty registry a `$ref` to a URL is an error, and never a download.
    errors = Draft202012Validator(schema, registry=Registry()).iter_errors(value)
    return "; ".join(
        f"{error.json_path}: {error.message[:300]}"
        for error, _ in zip(errors, range(5), strict=False)
    )
