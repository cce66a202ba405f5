"""Reads an event whose type is known beforehand, at half the cost of finding that out first."""

from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from shunter_schemas import EVENTS, Envelope


def read_envelope(body: bytes | str, type: str) -> Envelope:
    """What is of another version, or not valid as today's, takes the way that upgrades it."""
    if type in EVENTS:
        with suppress(ValidationError):
            fields = _reader(type).validate_json(body)
            if (fields["type"], fields["dataversion"]) == (type, EVENTS[type].version):
                return Envelope.model_validate(fields)
    return Envelope.model_validate_json(body)


@cache
def _reader(type: str) -> Any:
    fields = {name: field.annotation for name, field in Envelope.model_fields.items()}
    shape: Any = TypedDict(type, fields | {"data": EVENTS[type]})  # type: ignore[misc]
    return TypeAdapter(shape).validator
