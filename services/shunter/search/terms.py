"""The terms by which texts and queries are compared."""

import re
from dataclasses import dataclass

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

_LONGEST_QUERY, _MOST_TERMS, _LONGEST_TERM = 4000, 64, 80
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}"
_STOP_WORDS = frozenset(
    """a about all also an and any are as at be but by can code could did do does exact file files
    fix for from give has have how i if in into is it its make may me my need no not now of on one
    only or our out please project should show so tell than that the their them then there these
    they this to two up us use was we were what when where which who why will with would you your
    """.split()  # noqa: SIM905
)


WORDS = (
    TextAnalyzerBuilder(Tokenizer.regex(rf"[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]+"))
    .filter(Filter.remove_long(_LONGEST_TERM))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .build()
)
"""Stems. In a script without spaces, each character is one."""
_AS_WRITTEN = TextAnalyzerBuilder(Tokenizer.regex(r"\w+(?:[./-]\w+)*")).build()
"""Unlike Python's `\\w`, this one has the marks that many scripts write their vowels with."""


def spaced(text: str) -> str:
    """The text with `camelCase` taken apart."""
    return _HUMP.sub(" ", text)


def words_in(text: str) -> list[str]:
    return WORDS.analyze(spaced(text))


@dataclass(frozen=True)
class Terms:
    words: tuple[str, ...]
    phrases: tuple[str, ...]
    """The words of each that is written as one, such as `count_bees` or `1.2.0`, with spaces."""
    as_written: tuple[str, ...]

    @classmethod
    def of(cls, query: str) -> "Terms":
        every = _AS_WRITTEN.analyze(query[:_LONGEST_QUERY])
        written = [word for word in every if word.lower() not in _STOP_WORDS] or every
        parts = _distinct([part for word in written for part in (word, *word.split("."))])
        phrases = (" ".join(words_in(part)) for part in parts)
        return cls(
            words=_distinct(words_in(" ".join(written))),
            phrases=_distinct([phrase for phrase in phrases if " " in phrase]),
            as_written=parts,
        )

    def share_in(self, text: str) -> float:
        """The share of the query's words that the text has."""
        return len(set(self.words) & set(words_in(text))) / (len(self.words) or 1)


def _distinct(terms: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(terms))[:_MOST_TERMS]
