"""Errors that are meant for the person who runs Shunter."""

import difflib
from collections.abc import Iterable


class SetupError(Exception):
    """Shunter can't start or go on. The message names the cause and the mend."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The mend for a name that isn't among the known ones."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."
