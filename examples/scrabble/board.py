"""The rules: what a move lays down, which words that forms, and what they score."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .lexicon import BLANK, Lexicon, spelled

Direction: TypeAlias = Literal["across", "down"]
Place: TypeAlias = tuple[int, int]
Board: TypeAlias = dict[str, str]
"""The tile on each occupied square, as in {"H8": "A"}. A blank that stands for A is "A?"."""

SIZE, RACK, BONUS = 15, 7, 50
CENTRE = "H8"
COLUMNS = "ABCDEFGHIJKLMNO"
# One eighth of the board, as (column, row) from 0. The rest is its mirror images.
_EIGHTH = {
    "3W": [(0, 0), (7, 0)],
    "2W": [(1, 1), (2, 2), (3, 3), (4, 4), (7, 7)],
    "3L": [(5, 1), (5, 5)],
    "2L": [(3, 0), (6, 2), (7, 3), (6, 6)],
}


class Illegal(Exception):
    """The message says which rule the move breaks."""


def name(place: Place) -> str:
    """Empty for a place off the board."""
    column, row = place
    return f"{COLUMNS[column]}{row + 1}" if 0 <= column < SIZE and 0 <= row < SIZE else ""


PREMIUMS = {
    name((column, row)): kind
    for kind, places in _EIGHTH.items()
    for a, b in places
    for x, y in ((a, b), (b, a))
    for column in (x, SIZE - 1 - x)
    for row in (y, SIZE - 1 - y)
}


@dataclass(frozen=True)
class Play:
    tiles: Board
    rack: str
    """What is left on it."""
    words: list[tuple[str, int]]
    """Each word that is formed, with its points."""

    @property
    def score(self) -> int:
        return sum(points for _, points in self.words) + BONUS * (len(self.tiles) == RACK)


def lay(
    lexicon: Lexicon, board: Board, rack: str, word: str, square: str, direction: Direction
) -> Play:
    """The move, if the tiles can lie so. Whether its words exist is left to `judge`."""
    step = (1, 0) if direction == "across" else (0, 1)
    column, row = _place(square)
    word = spelled(word)
    places = [(column + n * step[0], row + n * step[1]) for n in range(len(word))]
    if len(word) < 2:
        raise Illegal("A word has at least two letters.")
    if not name(places[-1]):
        raise Illegal(f"{word} would run off the board.")
    tiles: Board = {}
    for letter, at in zip(word, map(name, places), strict=True):
        if at in board:
            if board[at][0] != letter:
                raise Illegal(f"{at} already holds {board[at][0]}.")
        elif letter in lexicon.values and (letter in rack or BLANK in rack):
            tiles[at] = letter if letter in rack else letter + BLANK
            rack = rack.replace(tiles[at][-1], "", 1)
        else:
            raise Illegal(f"The rack has no {letter} for {at}.")
    if not tiles:
        raise Illegal("The move places no tile.")
    if not board and CENTRE not in tiles:
        raise Illegal(f"The first word must cover {CENTRE}.")
    after = board | tiles
    crossing = (_run(after, place, (step[1], step[0])) for place in places if name(place) in tiles)
    runs = [_run(after, places[0], step), *(run for run in crossing if len(run) > 1)]
    if board and not any(at in board for run in runs for at in run):
        raise Illegal("The word must touch a tile on the board.")
    words = [("".join(after[at][0] for at in r), _points(lexicon, after, tiles, r)) for r in runs]
    return Play(tiles, rack, words)


def judge(lexicon: Lexicon, play: Play) -> Play:
    for word, _ in play.words:
        if word not in lexicon.words:
            raise Illegal(f"{word} is not in the word list.")
    return play


def drawn(board: Board) -> Iterator[str]:
    yield "   " + "".join(f"{column:>3}" for column in COLUMNS)
    for row in range(SIZE):
        squares = (name((column, row)) for column in range(SIZE))
        shown = (board.get(at) or PREMIUMS.get(at, ".").lower() for at in squares)
        yield f"{row + 1:>3}" + "".join(f"{each:>3}" for each in shown)


def _place(square: str) -> Place:
    if not (found := re.fullmatch(r"([A-O])(1[0-5]|[1-9])", square.strip().upper())):
        raise Illegal(f"{square!r} is no square. They go from A1 to O15.")
    return COLUMNS.index(found[1]), int(found[2]) - 1


def _run(board: Board, place: Place, step: Place) -> list[str]:
    """The unbroken line of tiles through a place."""
    column, row = place
    while name((column - step[0], row - step[1])) in board:
        column, row = column - step[0], row - step[1]
    squares = []
    while (at := name((column, row))) in board:
        squares.append(at)
        column, row = column + step[0], row + step[1]
    return squares


def _points(lexicon: Lexicon, board: Board, new: Board, run: list[str]) -> int:
    points, times = 0, 1
    for at in run:
        premium = PREMIUMS.get(at, "") if at in new else ""
        points += lexicon.values.get(board[at], 0) * {"2L": 2, "3L": 3}.get(premium, 1)
        times *= {"2W": 2, "3W": 3}.get(premium, 1)
    return points * times
