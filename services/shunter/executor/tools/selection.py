"""Selects the tools that match a goal's words, as far as they fit its context."""

import re
from collections.abc import Iterable, Sequence

from shunter.config.root import Config
from shunter.config.settings import EffectiveSettings
from shunter.search.terms import spaced
from shunter.search.words import ranked
from shunter_schemas import ToolSpec

MOST_OFFERED = 20
MOST_FOUND = 5
_OLLAMA_CONTEXT = 8192  # More would have most calls ask Ollama for a larger load.
# People's words for what servers call otherwise.
_SYNONYMS = {"ticket": "issue", "bug": "issue", "wiki": "page", "email": "mail", "find": "search"}
_HAS_A_SYNONYM = re.compile(rf"(?i)(?<![a-z])({'|'.join(_SYNONYMS)})s?(?![a-z])")


def room_for_tools(config: Config, settings: EffectiveSettings, tier: str | None) -> int:
    """The bytes that definitions may take: a quarter of the context, at four bytes a token."""
    tiers = {name: model for name, model in settings.tiers if model}
    serving = [tiers[tier]] if tier in tiers else [*tiers.values()] or [*config.models][:1]
    usual = settings.max_local_context
    models = (config.models[name] for name in serving)
    contexts = (m.context or (_OLLAMA_CONTEXT if m.ollama_base else usual) for m in models)
    return min(contexts, default=usual)


def all_fit(tools: Sequence[ToolSpec], room: int) -> bool:
    return len(tools) <= MOST_OFFERED and sum(map(size, tools)) <= room


def first_offer(matches: Sequence[ToolSpec], room: int) -> list[ToolSpec]:
    return _fitting(matches, room, MOST_OFFERED)


def after_search(
    tools: Sequence[ToolSpec], matches: Sequence[ToolSpec], offered: Sequence[str], room: int
) -> tuple[list[ToolSpec], list[ToolSpec]]:
    """The best matches, and the new offer. The best of all is offered even if it doesn't fit."""
    named = {tool.name: tool for tool in tools}
    found = _fitting(matches, max([room, *map(size, matches[:1])]), MOST_FOUND)
    kept = (named[name] for name in offered if name in named and named[name] not in found)
    left = room - sum(map(size, found))
    return found, found + _fitting(kept, left, MOST_OFFERED - len(found))


def scores(tools: Sequence[ToolSpec], query: str) -> dict[str, float]:
    """The scores of the tools that share a word with the query, by their names."""
    texts = {tool.name: _in_usual_words(f"{tool.name} {tool.description}") for tool in tools}
    return ranked(texts, _in_usual_words(query))


def size(tool: ToolSpec) -> int:
    return len(tool.model_dump_json())


def _fitting(tools: Iterable[ToolSpec], room: int, most: int) -> list[ToolSpec]:
    chosen: list[ToolSpec] = []
    for tool in tools:
        if len(chosen) < most and size(tool) <= room:
            chosen.append(tool)
            room -= size(tool)
    return chosen


def _in_usual_words(text: str) -> str:
    return _HAS_A_SYNONYM.sub(lambda found: _SYNONYMS.get(found[1].lower(), found[0]), spaced(text))
