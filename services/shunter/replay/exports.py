"""Reads what `shunter task export` wrote."""

import json
from contextlib import suppress

from pydantic import ValidationError

from shunter.base.encoding import decode
from shunter.base.errors import SetupError
from shunter.base.parsing import cause_of
from shunter_schemas import Envelope, Page, TaskSubmitted


def read_export(name: str, content: bytes) -> list[Envelope]:
    """One event a line, the list that `--json` gives, or just its items."""
    text = decode(content, name).text
    events = _as_list(name, text) or [
        _event(f"{name}, line {number}", line)
        # Not by `splitlines`, which would also end a line at a U+2028 in somebody's text.
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    ]
    if not events or not isinstance(events[0].data, TaskSubmitted):
        raise SetupError(f"{name} does not begin with task.submitted. Export the task again.")
    for event in events:
        if event.subject != events[0].subject:
            raise SetupError(f"{name} holds more than one task. Export each to a file of its own.")
    return events


def _as_list(name: str, text: str) -> list[Envelope] | None:
    with suppress(ValidationError):
        whole = f'{{"items": {text}}}' if text.lstrip().startswith("[") else text
        items = Page[dict[str, object]].model_validate_json(whole).items
        return [_event(f"{name}, item {n}", json.dumps(i)) for n, i in enumerate(items, start=1)]
    return None


def _event(place: str, document: str) -> Envelope:
    try:
        return Envelope.model_validate_json(document)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        cause = f"{field}: {cause_of(problem)}" if field else cause_of(problem)
        raise SetupError(f"{place} is no event. {cause}") from None
