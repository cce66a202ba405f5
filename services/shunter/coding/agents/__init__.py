"""The adapters. Each is one function, which has its agent work on an assignment."""

from collections.abc import Awaitable, Callable

from shunter.config.coding import Kind

from . import aider, claude_code, driven, jules
from .assignment import Assignment

ADAPTERS: dict[Kind, Callable[[Assignment], Awaitable[None]]] = {
    "aider": aider.work,
    "openhands": driven.openhands,
    "claude-code": claude_code.work,
    "claude-acp": driven.claude_over_acp,
    "junie": driven.junie,
    "acp": driven.any_acp,
    "jules": jules.work,
}
