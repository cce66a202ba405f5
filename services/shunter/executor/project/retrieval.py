"""Finds the passages of a project that match a request, for a goal to start from.

A small model often answers without calling a tool, and a large one saves a search.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath

_MOST_TERMS, _MOST_HITS, _MOST_PASSAGES = 16, 40, 8
_BEFORE, _AFTER, _LONGEST_BLOCK = 3, 3, 24
_LONGEST_LINE = 160
_GOOD_ENOUGH = 0.55
_STEM = 5  # Letters. Cutting words short works in any language.
_DEFINES = r"\s*(?:\w+ ){0,3}(?:def|class|function|func|fn|struct|interface|type) %s|%s\w*\s*="
_IS_TEST = re.compile(r"(^|[/_.])(tests?|spec)[/_.]")
_STOP_WORDS = frozenset(
    """a about all also an and any are as at be but by can code could did do does exact file files
    fix for from give has have how i if in into is it its make may me my need no not now of on one
    only or our out please project should show so tell than that the their them then there these
    they this to two up us use was we were what when where which who why will with would you your
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class _Passage:
    score: float
    name: str
    hit: int
    start: int
    end: int

    def shows(self, other: "_Passage") -> bool:
        return self.name == other.name and self.start <= other.hit < self.end


class Retrieval:
    def __init__(self, request: str) -> None:
        words = re.findall(r"\w+(?:[./-]\w+)*", request)
        self._paths = {word.lower() for word in words if "." in word}
        self._terms: dict[str, float] = {}
        for term, weight in _terms_in(dict.fromkeys(words)):
            self._terms[term] = weight
            if len(self._terms) == _MOST_TERMS:
                break

    def __bool__(self) -> bool:
        return bool(self._terms)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """The likeliest files first, as only so much of a large project is read."""
        return sorted(names, key=lambda name: (-self._in_name(name), name.count("/")))

    def passages(self, files: Mapping[str, str], limit: int) -> str:
        """The best ones, in about so many characters."""
        lines = {name: text.split("\n") for name, text in files.items()}
        hits = {name: self._hits(text.lower()) for name, text in files.items()}
        counts = Counter(t for own in hits.values() for terms in own.values() for t in terms)
        total = sum(map(len, lines.values()))
        weights = {t: self._terms[t] * math.log(1 + total / count) for t, count in counts.items()}
        found = [
            self._passage(name, lines[name], own, at, weights)
            for name, own in hits.items()
            for at in own
        ]
        top = max((each.score for each in found), default=1)
        named = (name for name in files if self._in_name(name) > 1 and not hits[name])
        found += [_Passage(top, name, 0, 0, _LONGEST_BLOCK) for name in named]
        taken: dict[str, _Passage] = {}
        for each in sorted(found, key=lambda each: -each.score)[:200]:
            best = next(iter(taken.values()), each).score
            if each.score < best * _GOOD_ENOUGH or len(taken) == _MOST_PASSAGES:
                break
            own = (line[:_LONGEST_LINE] for line in lines[each.name][each.start : each.end])
            text = "\n".join(own).rstrip()
            is_new = text not in taken and not any(was.shows(each) for was in taken.values())
            if is_new and len(text) <= limit:
                taken[text], limit = each, limit - len(text) - len(each.name)
        return "\n\n".join(f"{p.name}, from line {p.start + 1}:\n{t}" for t, p in taken.items())

    def _hits(self, text: str) -> dict[int, set[str]]:
        """The terms that each line holds."""
        hits: dict[int, set[str]] = defaultdict(set)
        for term in (term for term in self._terms if term in text):
            pattern = re.escape(term) if len(term) > 3 else rf"(?<![a-z]){re.escape(term)}(?![a-z])"
            at = line = 0
            for found in islice(re.finditer(pattern, text), _MOST_HITS):
                line, at = line + text.count("\n", at, found.start()), found.start()
                hits[line].add(term)
        return hits

    def _in_name(self, name: str) -> float:
        name = name.lower()
        if name in self._paths or PurePath(name).name in self._paths:
            return 2
        return min(sum(term in name for term in self._terms), 1) / 2

    def _passage(
        self,
        name: str,
        lines: list[str],
        hits: dict[int, set[str]],
        at: int,
        weights: dict[str, float],
    ) -> _Passage:
        start, end, line = max(at - _BEFORE, 0), at + _AFTER + 1, lines[at][:300].lower()
        near = set().union(*(hits.get(n, ()) for n in range(start, end))) - hits[at]
        score = sum(weights[t] for t in hits[at]) + sum(weights[t] for t in near) / 2
        defined = [t for t in hits[at] if re.match(_DEFINES % ((re.escape(t),) * 2), line)]
        if defined:
            score, start, end = score + weights[max(defined)], at, _end_of_block(lines, at)
        score *= (1 + self._in_name(name)) * (0.7 if _IS_TEST.search(name) else 1)
        return _Passage(score, name, at, start, min(end, len(lines)))


def _terms_in(words: Iterable[str]) -> Iterator[tuple[str, float]]:
    """Each with its weight. A name from the code counts as it is, and any other by its stem."""
    for word in words:
        if len(word) < 2 or word.lower() in _STOP_WORDS:
            continue
        if re.search(r"[_./-]|.[A-Z]", word):
            yield word.lower(), 2
        else:
            yield re.sub(r"(?<=\w{4})s$", "", word.lower())[:_STEM], 1


def _end_of_block(lines: list[str], at: int) -> int:
    def indent(line: str) -> int:
        return len(line) - len(line.lstrip())

    last = at + _LONGEST_BLOCK
    after = enumerate(lines[at + 1 : last], at + 1)
    ends = (n for n, line in after if line.strip() and indent(line) <= indent(lines[at]))
    return next((n for n in ends if lines[n].lstrip()[0] not in ")]}"), last)
