"""Events for changes to settings, keys, clients, projects and schedules."""

from typing import Literal

from .access import KeyRole
from .archive import ERASURE
from .base import Event, Json, Route

SYSTEM = "_system"
"""Stands for the client of an event that no client may see."""


class Change(Event):
    """Somebody has changed how the system is set up."""

    by: str
    """`admin`, a key as in `key ID (NAME)`, or a task as in `task ID`."""


class SettingsChanged(Change):
    """Settings were overridden, or their overrides removed."""

    type = "settings.changed"

    level: Literal["global", "client", "project"]
    project: str | None = None
    values: Json
    """The new value of each. None if its override was removed."""


class KeyChange(Change):
    """A change to an API key."""

    id: str
    name: str
    roles: tuple[KeyRole, ...]


class KeyAdded(KeyChange):
    """A key was made."""

    type = "key.added"


class KeyRotated(KeyChange):
    """A key was given a new token."""

    type = "key.rotated"


class KeyRevoked(KeyChange):
    """A key was revoked."""

    type = "key.revoked"


class ClientAdded(Change):
    """A client was added."""

    type = "client.added"

    name: str


class ClientChanged(Change):
    """A client was disabled, or enabled again."""

    type = "client.changed"

    name: str
    enabled: bool


class ClientRemoved(Change):
    """A client was removed, and its data is to be erased."""

    type = "client.removed"

    name: str

    @property
    def route(self) -> Route:
        return ERASURE


class ProjectChanged(Change):
    """The client was given a project, or its project was replaced."""

    type = "project.changed"

    name: str


class ProjectRemoved(Change):
    """The client has lost a project."""

    type = "project.removed"

    name: str


class ScheduleAdded(Change):
    """A schedule was stored."""

    type = "schedule.added"

    id: str


class ScheduleDeleted(Change):
    """A schedule was deleted."""

    type = "schedule.deleted"

    id: str
