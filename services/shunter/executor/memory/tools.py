"""How a goal uses memories: it is reminded of some, and has tools for the rest."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from shunter.runtime.asking import Unavailable
from shunter.runtime.secrets import Secrets
from shunter_schemas import Memory, MemoryKind, Traits

from ..tools import Caller, Tool, builtin
from .store import Memories

_MOST_RECALLED = 10
_PATIENCE = 2


def memory_tools(memories: Memories, secrets: Secrets, caller: Caller) -> list[Tool]:
    async def remember(text: str, kind: MemoryKind = "lesson", everywhere: bool = False) -> str:
        project = None if everywhere else caller.project
        memory = await memories.add(caller, project, kind, secrets.redact(text))
        return f"Remembered, as number {memory.id}."

    async def recall(query: str) -> str:
        return _listed(await memories.recall(caller, query, _MOST_RECALLED)) or "Nothing matches."

    return [
        builtin(
            remember,
            "Keep a lesson, or a preference of the user's, for later tasks.",
            required={"text": {"type": "string", "minLength": 1, "maxLength": 1000}},
            optional={
                "kind": {"type": "string", "enum": ["lesson", "preference"]},
                "everywhere": {"type": "boolean", "description": "Not just for this project."},
            },
            traits=Traits(read_only=False, risk="safe"),
        ),
        builtin(
            recall,
            "Search the lessons and preferences that earlier tasks kept.",
            required={"query": {"type": "string", "minLength": 1}},
        ),
    ]


async def reminder(memories: Memories, caller: Caller, about: str) -> str:
    """The preferences, and the lessons that match. A task never waits long for PostgreSQL."""
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            found = await memories.recall(caller, about, _MOST_RECALLED, all_preferences=True)
        if found:
            return f"Remembered from earlier tasks:\n{_listed(found)}"
    return ""


def _listed(memories: Iterable[Memory]) -> str:
    return "\n".join(f"- {m.text} ({m.kind} {m.id}, {m.time:%Y-%m-%d})" for m in memories)
