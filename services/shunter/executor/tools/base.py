"""A tool, its caller, its result and its errors."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

from shunter.bus.subjects import LaneId
from shunter_schemas import Artifact, Attachment, Edits, Json, Model, ToolSpec, Traits
from shunter_schemas.tools import USUAL_LIMIT

TIMEOUT = 120
READS = Traits(read_only=True)


class ToolError(Exception):
    """The tool could not do it. The message goes back to the model."""


class NotSent(ToolError):
    """The call never reached the tool, so trying it again is no repeat."""


class NoResult(ToolError):
    """The call was sent and no answer came, so it may or may not have taken effect."""


Check: TypeAlias = Callable[[Json], Awaitable[str | None]]
"""A test of a call's arguments, which changes nothing, and raises ToolError if they can't work.

It may give details for whoever approves the call.
"""


class Result(Model):
    text: str
    artifacts: tuple[Artifact, ...] = ()
    cached: bool = False
    images: tuple[str, ...] = ()
    edits: Edits | None = None


@dataclass(frozen=True)
class Caller:
    """The task that a tool works for. This comes from the log, and never from a model."""

    lane: LaneId
    project: str | None
    project_path: Path | None
    """The user's own folder. A remote project has none."""
    branches: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    limit: int = USUAL_LIMIT
    """How many characters of a result its model will see."""

    @property
    def client(self) -> str:
        return self.lane.client

    @property
    def task(self) -> str:
        return self.lane.scope


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[Result]]
    traits: Traits = field(default_factory=lambda: READS)
    idempotent: bool = True
    """Whether the tool may run again when nobody knows if it ran."""
    timeout: float = TIMEOUT
    check: Check | None = None

    @property
    def name(self) -> str:
        return self.spec.name

    def matches(self, patterns: tuple[str, ...]) -> bool:
        return matches(self.name, patterns)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
