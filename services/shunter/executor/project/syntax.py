"""Tells a model at once of an edit that leaves a file unparsable."""

import ast
import json
import tomllib
from collections.abc import Callable
from pathlib import PurePath

_PARSERS: dict[str, Callable[[bytes], object]] = {
    ".py": ast.parse,
    ".json": json.loads,
    ".toml": lambda data: tomllib.loads(data.decode("utf-8-sig")),
}
_LARGEST = 1 << 20


def new_error(name: str, before: bytes | None, after: bytes) -> str | None:
    """A file that didn't parse before may be in a dialect, such as JSON with comments."""
    if before and _error(name, before):
        return None
    return _error(name, after)


def _error(name: str, data: bytes) -> str | None:
    parse = _PARSERS.get(PurePath(name).suffix)
    if parse is None or len(data) > _LARGEST:
        return None
    try:
        parse(data)
    except SyntaxError as error:
        return f"{error.msg}, in line {error.lineno}"
    except ValueError as error:
        return str(error)
    except (RecursionError, MemoryError):
        return None  # It is nested too deeply to tell.
    return None
