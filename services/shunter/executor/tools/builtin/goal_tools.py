"""The tools that a goal's lane answers itself, by asking another lane. They have no body."""

from collections.abc import Iterable

from shunter_schemas import ToolSpec

from ..function_tools import Text, spec_of


def ask_user(question: Text) -> None:
    """Ask the user something that only they can know, and wait for the answer."""


def notify_user(note: Text) -> None:
    """Leave the user a note about something important, and go on without an answer."""


def search_tools(query: Text) -> None:
    """There are more tools, from: {sources}. Find them by a few English keywords."""


ASK_USER = spec_of(ask_user)
NOTIFY_USER = spec_of(notify_user)
SEARCH_TOOLS = search_tools.__name__
CHANGE_CODE = "change_code"
PUSH_BRANCH = "push_branch"


def search_spec(names: Iterable[str]) -> ToolSpec:
    """The definition of `search_tools`, for a goal that may find the tools with these names."""
    sources = sorted({name.partition("__")[0] for name in names})
    return spec_of(search_tools, sources=", ".join(sources))
