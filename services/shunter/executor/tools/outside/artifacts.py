"""Finds the files, tickets, links and documents in a tool call and its result."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from shunter.base.text import parse_json, shortened
from shunter.tool_calls.arguments import files_in
from shunter_schemas import Artifact, Json
from shunter_schemas.artifacts import merged

from ..base import Result

_TICKET = re.compile(r"[A-Z][A-Z0-9_]+-\d+")
_TICKET_ARGUMENT = re.compile(r"(issue|ticket)_?(key|id)", re.IGNORECASE)
_URL = re.compile(r"https?://[^\s\"'<>\\]{1,2000}(?<![.,;:!?)\]}])")
# GitHub's and GitLab's `url` is that of the API.
_URL_KEYS = ("html_url", "web_url", "browse_url", "url")
_MOST_FOUND = 20
_LONGEST_SEARCHED = 1_000_000


def with_artifacts(result: Result, tool: str, arguments: Json, *, changed: bool) -> Result:
    text, found = result.text[:_LONGEST_SEARCHED], [dict(each) for each in result.artifacts]
    try:
        found += islice(_described(parse_json(text)), _MOST_FOUND)
    except ValueError:
        found += _links(text) if changed else ()
    else:
        found += _links(text) if changed and not found else ()
    if changed:
        found += ({"kind": "file", "name": name} for name in files_in(arguments))
        found += (
            {"kind": "ticket", "name": value}
            for key, value in arguments.items()
            if _TICKET_ARGUMENT.fullmatch(key) and isinstance(value, str)
        )
    artifacts = merged(Artifact(**each | {"tool": tool, "changed": changed}) for each in found)
    return result.model_copy(update={"artifacts": artifacts})


def _links(text: str) -> Iterator[Json]:
    for found in islice(_URL.finditer(text), _MOST_FOUND):
        yield {"kind": "link", "name": found[0], "url": found[0]}


def _described(value: Any) -> Iterator[Json]:
    """The outermost objects that look like a ticket or a document."""
    if isinstance(value, dict) and (thing := _thing(value)):
        yield thing
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _described(item)


def _thing(value: Json) -> Json | None:
    texts = {key: item for key, item in value.items() if isinstance(item, str)}
    url = next((texts[key] for key in _URL_KEYS if _URL.fullmatch(texts.get(key, ""))), None)
    title = texts.get("summary") or texts.get("title")
    with suppress(KeyError, TypeError):  # Where Jira's own API has it.
        title = title or str(value["fields"]["summary"])
    title = title and shortened(title, 200)
    if _TICKET.fullmatch(key := texts.get("key") or texts.get("identifier") or ""):
        return {"kind": "ticket", "name": key, "title": title, "url": url}
    if title and url:
        is_ticket = re.search(r"/(issues|pull|merge_requests)/\d+$", url)
        return {"kind": "ticket" if is_ticket else "document", "name": title, "url": url}
    return None
