"""The tools that a goal's lane answers itself, by asking another lane."""

from collections.abc import Iterable

from shunter_schemas import ToolSpec

from ..tools import spec

_TEXT = {"type": "string", "minLength": 1}

ASK_USER = spec(
    "ask_user",
    "Ask the user something that only they can know, and wait for the answer.",
    required={"question": _TEXT},
)
NOTIFY_USER = spec(
    "notify_user",
    "Leave the user a note about something important, and go on without an answer.",
    required={"note": _TEXT},
)
SEARCH_TOOLS = "search_tools"


def search_tools(names: Iterable[str]) -> ToolSpec:
    sources = ", ".join(sorted({name.partition("__")[0] for name in names}))
    description = f"There are more tools, from: {sources}. Find them by a few English keywords."
    return spec(SEARCH_TOOLS, description, required={"query": _TEXT})
