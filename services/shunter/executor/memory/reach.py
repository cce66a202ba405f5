"""Which memories a model may store unasked. A file that it has read may have dictated one."""

import re
from collections.abc import Iterable

from shunter_schemas import Json

REMEMBER = "remember"

_SENTENCE_END = re.compile(r"[.!?;]\s|\n")
_NEGATIONS = {"no", "not", "t", "never", "dont", "avoid", "stop", "without", "cannot"}


def needs_approval(arguments: Json, project: str | None, users_texts: Iterable[str]) -> bool:
    """Whether to ask first. A lesson for one project, or the user's own words, are just kept."""
    is_lesson = arguments.get("kind", "lesson") == "lesson"
    if is_lesson and project and not arguments.get("everywhere"):
        return False
    return not any(_is_quoted(str(arguments.get("text", "")), text) for text in users_texts)


def _is_quoted(memory: str, said: str) -> bool:
    """Words that follow a negation don't count, as "never use tabs" holds "use tabs" too."""
    wanted = _words(memory)
    words: list[str] = []
    negated: list[bool] = []
    for sentence in _SENTENCE_END.split(said):
        after_negation = False
        for word in _words(sentence):
            words.append(word)
            negated.append(after_negation)
            after_negation = after_negation or word in _NEGATIONS
    starts = (n for n, word in enumerate(words) if [word] == wanted[:1] and not negated[n])
    return any(words[n : n + len(wanted)] == wanted for n in starts)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
