"""Decides whether a delivery is wanted, and fills a trigger's templates from it."""

from fnmatch import fnmatchcase
from typing import Any

from shunter.base.errors import Invalid, suggest
from shunter.base.text import as_text
from shunter.config.webhooks import Trigger
from shunter.prompting import templates
from shunter_schemas import Json

from .senders import Delivery

_OPEN, _CLOSE = "⟦", "⟧"
_UNMARKED = str.maketrans(_OPEN + _CLOSE, "[]")


def why_ignored(trigger: Trigger, delivery: Delivery) -> str | None:
    event, payload = delivery.event, delivery.payload
    if trigger.kind == "github" and event == "ping":
        return "It is a ping."
    names = (event, f"{event}.{payload.get('action')}")
    if trigger.events and not any(fnmatchcase(n, each) for n in names for each in trigger.events):
        return f'The event "{event[:100]}" is not among the trigger\'s events.'
    for path, wanted in trigger.filter.items():
        if not {as_text(each) for each in _found(payload, path)} & set(map(as_text, wanted)):
            return f"{path} does not pass the filter."
    return None


def filled(template: str, payload: Json, *, marked: bool) -> str:
    """A marked value can't close its own mark."""

    def shown(path: str) -> str:
        values = [value for value in _required(payload, path) if value is not None]
        text = ", ".join(map(as_text, values))
        is_words = not all(isinstance(value, int | float) for value in values)
        return _OPEN + text.translate(_UNMARKED) + _CLOSE if marked and is_words else text

    paths = templates.placeholders(template)
    return templates.fill(template, {path: shown(path) for path in paths})


def _found(payload: Json, path: str) -> list[Any]:
    try:
        return _required(payload, path)
    except Invalid:
        return []


def _required(payload: Json, path: str) -> list[Any]:
    """A path through a list leads to each of its items, unless it gives an index."""
    values: list[Any] = [payload]
    for name in path.split("."):
        if name.isdecimal() and len(name) < 9 and all(isinstance(v, list) for v in values):
            values = [items[int(name)] for items in values if int(name) < len(items)]
            continue
        tables = [each for each in _flat(values) if each is not None]
        values = [each[name] for each in tables if isinstance(each, dict) and name in each]
        if tables and not values:
            known = tables[0] if isinstance(tables[0], dict) else ()
            fix = f"{suggest(name, known)[:500]} If it is another event, set the trigger's events."
            raise Invalid(f"The payload has no {path}. {fix}")
    return _flat(values)


def _flat(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
