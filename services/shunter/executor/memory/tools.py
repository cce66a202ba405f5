"""The tools for memories, and the memories that a goal starts with."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, TypeAlias

from pydantic import Field

from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.config.secrets import Secrets
from shunter.search.ranking import best_first
from shunter.stores.task_callers import TaskCallers
from shunter_schemas import Json, Memory, MemoryKind, Traits

from ..knowledge.meaning import Meaning
from ..tools.base import Caller, ToolError
from ..tools.function_tools import ShortText, Text, Tools
from .store import Memories

_MOST_RECALLED, _MOST_BY_MEANING, _MOST_COMPARED = 10, 3, 1000
_PATIENCE = 2
_NO_MATCH = "No memory matches. Answer from what you were given, or use another tool."
_Everywhere: TypeAlias = Annotated[bool, Field(description="Not just for this project.")]


def memory_tools(
    log: Log, memories: Memories, meaning: Meaning | None, secrets: Secrets, caller: Caller
) -> Tools:
    tools = Tools()

    async def check(arguments: Json) -> None:
        if await TaskCallers(log).is_untrusted(caller.lane):
            raise ToolError("A stranger wrote part of this task, so it can store no memory.")

    @tools.add(traits=Traits(read_only=False, risk="safe"), check=check)
    async def remember(
        text: ShortText, kind: MemoryKind = "lesson", everywhere: _Everywhere = False
    ) -> str:
        """Keep a lesson, or a preference in the user's own words, for later tasks."""
        await check({})
        project = None if everywhere else caller.project
        memory = await memories.add(caller, project, kind, secrets.redact(text))
        return f"Remembered, as number {memory.id}."

    @tools.add()
    async def recall(query: Text) -> str:
        """Search the lessons and preferences that earlier tasks kept."""
        found = await memories.recall(caller, query, _MOST_RECALLED)
        if meaning:
            found += await _nearest(memories, meaning, caller, query, found, in_need=not found)
        return _listed(found) or _NO_MATCH

    return tools


async def reminder(memories: Memories, meaning: Meaning | None, caller: Caller, about: str) -> str:
    """The preferences, and the lessons that match. A task never waits long for PostgreSQL."""
    found: list[Memory] = []
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            found = await memories.recall(caller, about, _MOST_RECALLED, all_preferences=True)
        if meaning:
            found += await _nearest(memories, meaning, caller, about, found, in_need=False)
    return f"Remembered from earlier tasks:\n{_listed(found)}" if found else ""


async def _nearest(
    memories: Memories,
    meaning: Meaning,
    caller: Caller,
    query: str,
    found: list[Memory],
    *,
    in_need: bool,
) -> list[Memory]:
    """The few that are nearest in meaning, in whatever language, unless they were `found`."""
    known = await memories.newest(caller, _MOST_COMPARED)
    if len(known) <= len(found):
        return []
    texts = {memory: memory.text for memory in known}
    nearest = best_first(await meaning.ranked(caller, texts, query, in_need=in_need))
    return [memory for memory in nearest[:_MOST_BY_MEANING] if memory not in found]


def _listed(memories: Iterable[Memory]) -> str:
    return "\n".join(f"- {m.text} ({m.kind} {m.id}, {m.time:%Y-%m-%d})" for m in memories)
