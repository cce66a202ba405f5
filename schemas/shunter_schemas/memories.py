"""Memories: the lessons and preferences that agents keep."""

from datetime import datetime
from typing import Literal, TypeAlias

from .base import Model

MemoryKind: TypeAlias = Literal["lesson", "preference"]


class Memory(Model):
    """A lesson or a preference, of a client or of one of its projects."""

    id: int
    kind: MemoryKind
    text: str
    project: str | None
    """None if it holds for all of the client's work."""
    task: str
    """The task that stored it."""
    time: datetime
