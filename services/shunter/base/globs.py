"""Matches paths against patterns, as .gitignore does."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from pathspec import GitIgnoreSpec

from .text import sanitise


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a path matches. Bytes that are no text are replaced, as RE2 refuses them."""
    spec = _compiled(tuple(patterns))
    return lambda path: spec.match_file(sanitise(path))


@lru_cache(maxsize=256)
def _compiled(patterns: tuple[str, ...]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(map(sanitise, patterns))
