"""The tools that a goal's lane answers itself, by asking another lane."""

from collections.abc import Iterable

from shunter_schemas import Json, ToolSpec

from ..tools import spec

TEXT: Json = {"type": "string", "minLength": 1}

ASK_USER = spec(
    "ask_user",
    "Ask the user something that only they can know, and wait for the answer.",
    required={"question": TEXT},
)
NOTIFY_USER = spec(
    "notify_user",
    "Leave the user a note about something important, and go on without an answer.",
    required={"note": TEXT},
)
SEARCH_TOOLS = "search_tools"
CHANGE_CODE = "change_code"


def search_tools(names: Iterable[str]) -> ToolSpec:
    sources = ", ".join(sorted({name.partition("__")[0] for name in names}))
    description = f"There are more tools, from: {sources}. Find them by a few English keywords."
    return spec(SEARCH_TOOLS, description, required={"query": TEXT})
