"""Turns patterns such as `task.*` into the types of events."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from shunter_schemas import EVENTS, LlmDelta, TimerFired

from .errors import suggest

LASTING = frozenset(EVENTS) - {LlmDelta.type, TimerFired.type}
"""The types that stay in the log."""


def types_like(patterns: Iterable[str], known: Iterable[str] = LASTING) -> list[str]:
    """Raises ValueError for a pattern that matches none."""
    found: set[str] = set()
    for pattern in (pattern[:100] for pattern in patterns):
        if not (types := {name for name in known if fnmatchcase(name, pattern)}):
            raise ValueError(f'no event is like "{pattern}". {suggest(pattern, known)}')
        found |= types
    return sorted(found)
