"""The CloudEvents envelope, which upgrades old events as it reads them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import SerializeAsAny, model_validator

from .base import EVENTS, Event, Model, UnknownEvent


class Envelope(Model):
    """An event with its CloudEvents 1.0 attributes."""

    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    """The worker that wrote the event: `shunter/planner`."""
    type: str
    dataversion: int
    time: datetime
    subject: str
    """The scope: a task's id, or a name that starts with `_`."""
    client: str
    lane: str
    """The lane that holds the event."""
    to: str | None = None
    """The one lane that must hear it."""
    causedby: str | None = None
    """The id of the input that it answers, or else of the event before it in its lane."""
    traceparent: str
    """W3C trace context. All events of a task share one trace."""
    data: SerializeAsAny[Event]

    @model_validator(mode="before")
    @classmethod
    def _read_data(cls, raw: Any) -> Any:
        match raw:
            case {"type": str(name), "dataversion": int(version), "data": dict(data)}:
                event = _read(name, version, data)
                if not isinstance(event, UnknownEvent):
                    version = event.version
                return {**raw, "dataversion": version, "data": event}
        return raw


def _read(name: str, version: int, data: dict[str, Any]) -> Event:
    kind = EVENTS.get(name)
    if kind is None or version > kind.version:
        return UnknownEvent.model_validate(data)
    current = data
    for old in range(version, kind.version):
        current = kind.upgrade(old, current)
    return kind.model_validate(current)
