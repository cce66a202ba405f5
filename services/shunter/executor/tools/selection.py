"""Selects the tools that match a goal's words, as far as they fit its context."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from shunter.config.root import Config
from shunter.config.settings import EffectiveSettings
from shunter_schemas import ToolSpec

MOST_OFFERED = 20
MOST_FOUND = 5
_OLLAMA_CONTEXT = 8192  # More would have most calls ask Ollama for a larger load.
_LONGEST_QUERY = 4000
# People's words for what servers call otherwise.
_SYNONYMS = {"ticket": "issue", "bug": "issue", "wiki": "page", "email": "mail", "find": "search"}
_NOISE = frozenset(
    "a an and are as at be by for from in is it me my of on or that the this to we with".split()  # noqa: SIM905
)


def room_for_tools(config: Config, settings: EffectiveSettings, tier: str | None) -> int:
    """The bytes that definitions may take: a quarter of the context, at four bytes a token."""
    tiers = {name: model for name, model in settings.tiers if model}
    serving = [tiers[tier]] if tier in tiers else [*tiers.values()] or [*config.models][:1]
    usual = settings.max_local_context
    models = (config.models[name] for name in serving)
    contexts = (m.context or (_OLLAMA_CONTEXT if m.ollama_base else usual) for m in models)
    return min(contexts, default=usual)


def first_offer(tools: Sequence[ToolSpec], about: str, room: int) -> list[ToolSpec]:
    if len(tools) <= MOST_OFFERED and sum(map(size, tools)) <= room:
        return list(tools)
    return _fitting(ranked(tools, about), room, MOST_OFFERED)


def after_search(
    tools: Sequence[ToolSpec], query: str, offered: Sequence[str], room: int
) -> tuple[list[ToolSpec], list[ToolSpec]]:
    """The matches, and the new offer. The best match is offered even if it doesn't fit."""
    named = {tool.name: tool for tool in tools}
    matches = [named[query]] if query in named else ranked(tools, query)
    found = _fitting(matches, max([room, *map(size, matches[:1])]), MOST_FOUND)
    kept = (named[name] for name in offered if name in named and named[name] not in found)
    left = room - sum(map(size, found))
    return found, found + _fitting(kept, left, MOST_OFFERED - len(found))


def ranked(tools: Sequence[ToolSpec], query: str) -> list[ToolSpec]:
    """The tools that share a word with the query, by BM25. A word of the name counts thrice."""
    texts = [Counter(_words(tool.name) * 3 + _words(tool.description)) for tool in tools]
    usual_length = sum(text.total() for text in texts) / (len(texts) or 1) or 1
    having = Counter(word for text in texts for word in text)
    asked = sorted(set(_words(query[:_LONGEST_QUERY])))

    def score(text: Counter[str]) -> float:
        damping = 1.2 * (0.25 + 0.75 * text.total() / usual_length)
        return sum(
            math.log(1 + len(texts) / having[word]) * text[word] / (text[word] + damping)
            for word in asked
            if word in text
        )

    scored = sorted(zip(map(score, texts), tools, strict=True), key=lambda pair: -pair[0])
    return [tool for points, tool in scored if points]


def size(tool: ToolSpec) -> int:
    return len(tool.model_dump_json())


def _fitting(tools: Iterable[ToolSpec], room: int, most: int) -> list[ToolSpec]:
    chosen: list[ToolSpec] = []
    for tool in tools:
        if len(chosen) < most and size(tool) <= room:
            chosen.append(tool)
            room -= size(tool)
    return chosen


def _words(text: str) -> list[str]:
    split = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    plain = (_SYNONYMS.get(word.removesuffix("s"), word) for word in split if word not in _NOISE)
    return [re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word) for word in plain]
