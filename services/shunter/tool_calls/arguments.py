"""Describes a tool call, and finds the files in its arguments."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from shunter_schemas import Json

_FILE_KEY = re.compile(r"files?|paths?|file_?(path|name)s?", re.IGNORECASE)
_MOVE_KEYS = {"source", "destination"}


def describe_call(tool: str, arguments: Json) -> str:
    listed = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{tool}({', '.join(listed)})"


def files_in(arguments: Json) -> list[str]:
    """The files that the arguments name, each once."""
    return list(dict.fromkeys(_files(arguments, named=False)))


def host_in(url: object) -> str | None:
    try:
        return urlsplit(str(url)).hostname
    except ValueError:
        return None


def _files(value: Any, named: bool) -> Iterator[str]:
    match value:
        case str() if named and value:
            yield value
        case list():
            for item in value:
                yield from _files(item, named)
        case dict():
            moved = _MOVE_KEYS if value.keys() >= _MOVE_KEYS else ()
            for key, item in value.items():
                yield from _files(item, key in moved or bool(_FILE_KEY.fullmatch(key)))
