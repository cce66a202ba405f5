"""Decides whether a delivery is wanted, and fills a trigger's templates from it."""

import re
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
    action = "object_attributes.action" if trigger.kind == "gitlab" else "action"
    names = (event, *(f"{event}.{each}" for each in _found(payload, action)))
    if trigger.events and not any(fnmatchcase(n, each) for n in names for each in trigger.events):
        return f'The event "{event[:100]}" is not among the trigger\'s events.'
    for path, wanted in trigger.filter.items():
        if _texts(payload, path).isdisjoint(map(as_text, wanted)):
            return f"{path} does not pass the filter."
    for path, unwanted in trigger.exclude.items():
        excluded = {as_text(each).casefold() for each in unwanted}
        if any(text.casefold() in excluded for text in _texts(payload, path)):
            return f"{path} has a value that is excluded."
    for path, words in trigger.contains.items():
        if not any(_has_word(text, as_text(w)) for text in _texts(payload, path) for w in words):
            return f"{path} does not contain what the trigger looks for."
    return None


def _texts(payload: Json, path: str) -> set[str]:
    return {as_text(each) for each in _found(payload, path)}


def _has_word(text: str, word: str) -> bool:
    """`@bot` is not in `@bot-admins`, nor in `ann@bot.example`."""
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text, re.IGNORECASE))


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
