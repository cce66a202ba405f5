"""The base classes of all schemas: the frozen model, the event and the route."""

import builtins
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

Json: TypeAlias = dict[str, Any]
Priority: TypeAlias = Literal["foreground", "background"]
Complexity: TypeAlias = Literal["simple", "medium", "complex", "critical"]
Topic: TypeAlias = Literal["code_change", "design_review", "other"]
Intent: TypeAlias = Literal["answer", "edit"]
Usd: TypeAlias = Annotated[Decimal, PlainSerializer(float, when_used="json")]


def sparse(default: Any) -> Any:
    """A field that is not written while it has its default, as most events would only repeat it."""
    return Field(default, exclude_if=lambda value: value == default)


def stored_as(name: str, default: Any = ...) -> Any:
    """A field whose name in JSON is part of a released format, and differs from that in Python."""
    return Field(default, validation_alias=name, serialization_alias=name)


class Model(BaseModel):
    """Frozen, and blind to the fields that a newer release adds."""

    model_config = ConfigDict(
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


GENERIC = ConfigDict(use_attribute_docstrings=False)
"""`Page[X]` has no source, and pydantic's search for one would double the time of this import."""


class Route(Model):
    """A lane, and the queue of the worker that acts for it."""

    lane: str
    queue: str


PLAN = Route(lane="plan", queue="planner")
TRIAGE = Route(lane="triage", queue="triage")
TURN = Route(lane="turn", queue="turns")
START_LANE = "start"
APPROVALS = Route(lane="approvals", queue="approval")


class Event(Model):
    """Something that happened: the `data` of an envelope.

    Adding an optional field keeps the version. Any other change, also a new value of a `Literal`,
    raises it and extends `upgrade`.
    """

    type: ClassVar[str]
    version: ClassVar[int] = 1

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "type" in vars(cls):
            EVENTS[cls.type] = cls

    @classmethod
    def upgrade(cls, version: int, data: Json) -> Json:
        """Rewrite the data of `version` as that of the next version."""
        raise ValueError(f"{cls.type} has no version {version}")

    @property
    def route(self) -> Route | None:
        """The one lane that must hear this event, if any must."""
        return None


EVENTS: dict[str, builtins.type[Event]] = {}
"""Every event class, by its type."""


class UnknownEvent(Event):
    """The data of an event from a newer release, kept as it came."""

    model_config = ConfigDict(extra="allow")
