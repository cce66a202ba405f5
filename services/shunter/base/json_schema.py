"""Checks a model's JSON against a schema, and words the faults so that the model can fix them."""

from collections.abc import Collection
from itertools import count, islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from shunter_schemas import Json, ToolSpec

from .schema_validators import TooManyReferences, matcher_for, parts_of, validator_to_check


def violations(schema: Json, value: Any) -> str:
    """The first few ways in which `value` breaks `schema`; empty if it is valid."""
    try:
        errors = list(islice(validator_to_check(schema, value).iter_errors(value), 5))
    except TooManyReferences:
        return "$: the schema's references branch too often for this value to be checked"
    return "; ".join(f"{error.json_path}: {error.message[:300]}" for error in errors)


def argument_error(tool: ToolSpec, arguments: Json) -> str | None:
    """The error in the arguments, if there is one."""
    try:
        problems = violations(tool.parameters, arguments)
    except Unresolvable as error:
        return f"The schema of {tool.name} refers to {error.ref!r}, which is not part of it."
    except RecursionError:
        return f"The schema of {tool.name} refers to itself without end."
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


def rebased(schema: Any, root: str) -> Any:
    """A schema, for use inside another one that has it at `root`."""
    match schema:
        case {"$ref": str(ref), **rest} if ref.startswith("#"):
            return {"$ref": root + ref[1:], **rebased(rest, root)}
        case dict():
            return {key: rebased(value, root) for key, value in schema.items()}
        case list():
            return [rebased(item, root) for item in schema]
    return schema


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
    for part in parts_of(schema):
        for pattern in (part.get("pattern", ""), *part.get("patternProperties", ())):
            if matcher_for(pattern) is None:
                fix = "It must be a regular expression with no look-around and no back reference."
                return f"its pattern {pattern[:200]!r} can't be used. {fix}"
    validator = validator_to_check(schema, {})
    try:
        for part in parts_of(validator.schema):
            if "$ref" in part:
                list(validator.evolve(schema=part).iter_errors({}))
    except TooManyReferences:
        return "its references branch too often."
    except RecursionError:
        return "it refers to itself without end."
    except (Unresolvable, AttributeError, TypeError, ValueError):
        return f"its $ref to {part.get('$ref')!r} leads nowhere."
    return None


def reply_schema_error(schema: Json) -> str | None:
    if flaw := own_schema_error(schema):
        return flaw
    if inlined(schema).get("type") != "object":  # Providers enforce no other.
        return 'a reply is an object, so its "type" must be "object".'
    return None
