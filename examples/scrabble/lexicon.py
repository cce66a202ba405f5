"""A word list, and a set of tiles that suits its language."""

import math
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

SAMPLE = Path(__file__).with_name("words.txt")
BLANK = "?"
_LETTER_TILES, _BLANKS = 98, 2


def spelled(word: str) -> str:
    """As on tiles: in capitals, and with a letter and its accent as one."""
    return unicodedata.normalize("NFC", word.strip().upper())


@dataclass(frozen=True)
class Lexicon:
    words: frozenset[str]
    values: dict[str, int]
    tiles: str
    left_out: int = 0
    """How many entries can't be spelled with tiles."""

    @classmethod
    def read(cls, file: Path) -> Self:
        """One word a line. What follows it, such as a meaning or Hunspell's flags, is left out."""
        try:
            lines = file.read_text(encoding="utf-8-sig").splitlines()
        except OSError as error:
            raise SystemExit(f"Can't read the word list {file}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise SystemExit(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        first = {spelled(part) for line in lines for part in line.replace("/", " ").split()[:1]}
        words = frozenset(word for word in first if word.isalpha() and 2 <= len(word) <= 15)
        if not words:
            raise SystemExit(f"{file} holds no words. Write one on each line.")
        counts = dict(sorted(Counter("".join(words)).items()))
        most, total = max(counts.values()), sum(counts.values())
        values = {c: min(max(round(1.6 * math.log2(most / n)), 1), 10) for c, n in counts.items()}
        tiles = "".join(c * max(round(_LETTER_TILES * n / total), 1) for c, n in counts.items())
        return cls(words, values, tiles + BLANK * _BLANKS, len(first - words))
