"""Errors that are meant for people."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Self


class SetupError(Exception):
    """Shunter can't start or go on. The message names the cause and the fix."""


class Refused(Exception):
    """A user's request is not carried out. Each subclass is one kind of reason."""


class Malformed(Refused):
    """The request can't be read."""


class Invalid(Refused):
    """The request has a value that won't do."""

    def __init__(self, reason: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.fields = fields or {}
        """The problem of each field, for a form to show it there."""

    @classmethod
    def at_fields(cls, problems: Mapping[str, str]) -> Self:
        return cls(" ".join(f"{name}: {p}" for name, p in problems.items()), problems)


class TooLarge(Refused):
    """The request is over a limit of size."""


class Unauthenticated(Refused):
    """The caller has no valid credential."""


class Forbidden(Refused):
    """The caller may not do this."""


class NotFound(Refused):
    """The thing that the request is about doesn't exist."""


class StateConflict(Refused):
    """The request contradicts what is stored."""


class BacklogFull(Refused):
    """Too many tasks are open. The same request may succeed later."""


class StorageFull(Refused):
    """The log has no room. The same request may succeed later."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for a name that isn't among the known ones."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."
