"""The arguments that the system sets for a tool, wherever its schema has them."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

from shunter.base.json_schema import referred, without
from shunter.base.schema_validators import parts_of
from shunter.config.tools import PLACEHOLDER, Source
from shunter_schemas import Json, NestedArgument

from ..base import Caller

_MOST_PLACES = 200
_MOST_STEPS = 5000  # Definitions that refer to each other have paths beyond counting.


def values_for(source: Source, caller: Caller) -> Json:
    """The value of each name in `fill`. None if it needs a project, and the task has none."""
    facts = {
        "client": caller.client,
        "project": caller.project,
        "project_path": caller.project_path,
    }

    def value(template: str) -> str | None:
        known = all(facts[fact] for fact in PLACEHOLDER.findall(template))
        return PLACEHOLDER.sub(lambda found: str(facts[found[1]]), template) if known else None

    return {name: value(template) for name, template in source.filled.items()}


def names_in(schema: Json, keyword: str = "properties") -> set[str]:
    """The properties of the schema, or those that it requires, at any depth."""
    listed = (part.get(keyword) for part in parts_of(schema))
    return {name for names in listed if isinstance(names, dict | list) for name in names}


def as_traits(schema: Json, values: Json) -> Json:
    """A name that the schema doesn't have at its top is dropped there, whatever the model sends."""
    if not values:
        return {}
    places = list(_places(schema, [name for name in values if values[name] is not None]))
    top = {place.path[0] for place in places if len(place.path) == 1}
    return {
        "filled": {name: value if name in top else None for name, value in values.items()},
        "nested": values,
        "nested_at": tuple(place for place in places if len(place.path) > 1),
    }


def hidden(schema: Json, names: Collection[str]) -> Json:
    """The schema as a model is told of it."""
    if names:
        for part in list(parts_of(schema := deepcopy(schema))):
            if not set(names).isdisjoint(part.get("properties", ())):
                rest = without(part, names)
                part |= {keyword: rest[keyword] for keyword in ("properties", "required")}
    return without(schema, names)


def _places(schema: Json, names: Collection[str]) -> Iterator[NestedArgument]:
    """Breadth first, so that a limit drops only the deepest places of a recursive schema."""
    ahead: list[tuple[Any, tuple[str | None, ...], bool, tuple[str, ...]]] = [
        (schema, (), True, ())
    ]
    found: set[tuple[str | None, ...]] = set()
    for steps, (part, path, bare, followed) in enumerate(ahead):
        if steps > _MOST_STEPS or len(found) > _MOST_PLACES:
            return
        if not isinstance(part, dict):
            continue
        required = set(part.get("required") or ()).difference(names) if path else set()
        for name, inner in part.get("properties", {}).items():
            if name in names and (*path, name) not in found:
                found.add((*path, name))
                yield NestedArgument(path=(*path, name), always=bare and not required)
            elif name not in names:
                ahead.append((inner, (*path, name), bare and required <= {name}, followed))
        ahead.append((part.get("items"), (*path, None), False, followed))
        for keyword in ("allOf", "anyOf", "oneOf"):
            ahead += ((inner, path, bare, followed) for inner in part.get(keyword, ()))
        if isinstance(ref := part.get("$ref"), str) and followed.count(ref) < 2:
            ahead.append(
                (referred(schema, ref), path, bare and ref not in followed, (*followed, ref))
            )
