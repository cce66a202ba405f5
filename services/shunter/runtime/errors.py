"""Errors that are meant for people."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Self


class SetupError(Exception):
    """Shunter can't start or go on. The message names the cause and the mend."""


class Refused(Exception):
    """A user's request is not carried out. `status` is the HTTP status that says why."""

    def __init__(self, status: int, reason: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.fields = fields or {}
        """What is wrong, by the name of the field, for a form to show it there."""

    @classmethod
    def at_fields(cls, problems: Mapping[str, str]) -> Self:
        return cls(422, " ".join(f"{name}: {p}" for name, p in problems.items()), problems)


def suggest(word: str, known: Iterable[str]) -> str:
    """The mend for a name that isn't among the known ones."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."
