"""Matches paths against patterns, as .gitignore does."""

from collections.abc import Callable, Iterable

from pathspec import GitIgnoreSpec

from .text import sanitise


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A file's name may hold bytes that are no text, which RE2 would refuse."""
    spec = GitIgnoreSpec.from_lines(map(sanitise, patterns))
    return lambda path: spec.match_file(sanitise(path))
