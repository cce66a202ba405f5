import unicodedata
from collections import Counter

import pytest

from examples.scrabble.board import PREMIUMS, Illegal, judge, lay
from examples.scrabble.lexicon import Lexicon

WORDS = frozenset({"CAT", "CATS", "AT", "TO", "SO", "STATION"})
LEXICON = Lexicon(WORDS, dict.fromkeys("ATSOIN", 1) | {"C": 3}, "")
CAT = {"H8": "C", "I8": "A", "J8": "T"}


def played(board, rack, move):
    return judge(LEXICON, lay(LEXICON, board, rack, *move.split()))


def test_the_board_has_the_usual_premiums():
    assert Counter(PREMIUMS.values()) == {"3W": 8, "2W": 17, "3L": 12, "2L": 24}


@pytest.mark.parametrize(
    ("board", "rack", "move", "words", "score"),
    [
        ({}, "CAT", "cat h8 across", ["CAT"], 10),
        ({}, "?AT", "cat H8 across", ["CAT"], 4),
        (CAT, "SO", "SO K8 down", ["SO", "CATS"], 8),
        (CAT, "TO", "TO I9 across", ["TO", "AT", "TO"], 8),
        ({}, "STATION", "STATION H8 down", ["STATION"], 66),
    ],
)
def test_a_move_scores_every_word_that_it_forms(board, rack, move, words, score):
    play = played(board, rack, move)
    assert ([word for word, _ in play.words], play.score) == (words, score)


@pytest.mark.parametrize(
    ("board", "move", "reason"),
    [
        ({}, "AT A1 down", "must cover H8"),
        (CAT, "AT A1 down", "must touch"),
        (CAT, "AT H8 down", "H8 already holds C"),
        (CAT, "CAT H8 across", "places no tile"),
        (CAT, "AT O15 down", "off the board"),
        (CAT, "AT P1 down", "is no square"),
        (CAT, "TOO J8 down", "no O for J10"),
        (CAT, "AT K8 across", "CATAT is not in"),
    ],
)
def test_an_illegal_move_is_told_why(board, move, reason):
    with pytest.raises(Illegal, match=reason):
        played(board, "ATO", move)


def test_a_word_list_with_accents_works_however_it_was_saved(tmp_path):
    text = unicodedata.normalize("NFD", "3\r\nkůň/XY\r\n ŽÁBA a frog\r\n\r\nkun\r\ne-mail\r\n")
    (file := tmp_path / "cs.dic").write_text(text, encoding="utf-8-sig")
    lexicon = Lexicon.read(file)
    assert lexicon.words == {"KŮŇ", "ŽÁBA", "KUN"}
    typed = unicodedata.normalize("NFD", "kůň")
    assert len(judge(lexicon, lay(lexicon, {}, "KŮŇ", typed, "H8", "down")).tiles) == 3
    with pytest.raises(Illegal, match="no Ů"):
        lay(lexicon, {}, "KUN", "kůň", "H8", "down")
