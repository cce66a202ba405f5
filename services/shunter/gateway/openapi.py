"""Serves the OpenAPI document, with the bodies that routes read themselves, and typed events."""

import json
from copy import deepcopy
from functools import cache

from fastapi import FastAPI, Response
from pydantic.json_schema import models_json_schema

from shunter.base.text import compact
from shunter.bus.specs import envelope_of
from shunter_schemas import EVENTS, Json, TimerFired

from .context import OWN_BODIES

_STREAMS = ("/v1/events", "/v1/tasks/{id}/events")
_PLACE = "#/components/schemas/"


def add_openapi(app: FastAPI) -> None:
    @cache
    def document() -> bytes:
        return compact(_with_typed_events(_with_own_bodies(deepcopy(app.openapi())))).encode()

    @app.get("/openapi.json", include_in_schema=False)
    def describe() -> Response:
        """Serve the OpenAPI document, from a thread, as it takes over a second to make."""
        return Response(document(), media_type="application/json")


def _with_own_bodies(document: Json) -> Json:
    """Defaults are given in words, as TypeScript's generator makes a field with one required."""
    for shape in OWN_BODIES:
        body = shape.model_json_schema(ref_template=_PLACE + "{model}")
        schemas = {**body.pop("$defs", {}), shape.__name__: body}
        for field in (f for each in schemas.values() for f in each.get("properties", {}).values()):
            if (default := field.pop("default", None)) is not None:
                words = f"{field.get('description', '')} The default is {json.dumps(default)}."
                field["description"] = words.strip()
        document["components"]["schemas"] |= schemas
    return document


def _with_typed_events(document: Json) -> Json:
    """`Event` is a union, told apart by `type`. A name that a route has already gets a prefix."""
    envelopes = {name: envelope_of(kind) for name, kind in EVENTS.items() if kind is not TimerFired}
    shapes = [(envelope, "serialization") for envelope in envelopes.values()]
    _, described = models_json_schema(shapes, ref_template=_PLACE + "{model}")  # type: ignore[arg-type]
    schemas = document["components"]["schemas"]
    renamed = {name: f"Event{name}" for name in described["$defs"] if name in schemas}
    schemas |= {renamed.get(k, k): _relinked(v, renamed) for k, v in described["$defs"].items()}
    places = {name: _PLACE + envelope.__name__ for name, envelope in sorted(envelopes.items())}
    schemas["Event"] = {
        "description": "The `data` of one server-sent event.",
        "oneOf": [{"$ref": place} for place in places.values()],
        "discriminator": {"propertyName": "type", "mapping": places},
    }
    for path in _STREAMS:
        content = {"text/event-stream": {"schema": {"$ref": _PLACE + "Event"}}}
        document["paths"][path]["get"]["responses"]["200"]["content"] = content
    return document


def _relinked(schema: object, renamed: dict[str, str]) -> object:
    match schema:
        case dict():
            return {key: _relinked(value, renamed) for key, value in schema.items()}
        case list():
            return [_relinked(item, renamed) for item in schema]
        case str() if schema.startswith(_PLACE):
            name = schema.removeprefix(_PLACE)
            return _PLACE + renamed.get(name, name)
    return schema
