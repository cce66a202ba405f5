import pytest

from shunter.search.ranking import best_first, fused
from shunter.search.words import ranked

TEXTS = {
    "a": "parseHTTPResponse reads the headers",
    "b": "Die Rechnungen für März",
    "c": "蜜蜂在冬天休息",
    "d": "Версия приложения",
    "e": "Release 1.2.1 came before 2.1.1",
    "f": "1, 1, 1 and 2, 2, 2",
    "g": "मधुमक्खी शहद बनाती है",
}


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("http response", "a"),
        ("parse_http_response", "a"),
        ("Rechnung marz", "b"),
        ("冬天", "c"),
        ("ПРИЛОЖЕНИЕ", "d"),
        ("1.2.1", "e"),
        ("मधुमक्खी", "g"),
        ('header" OR (path:* \0 [', "a"),
    ],
)
def test_a_text_is_found_by_any_form_of_its_words(query, name):
    assert best_first(ranked(TEXTS, query))[0] == name


@pytest.mark.parametrize("query", ["", "?!", "zebra", "x" * 100_000])
def test_a_query_without_a_match_finds_nothing(query):
    assert ranked(TEXTS, query) == {}


def test_a_clear_lead_in_one_ranking_outweighs_middling_places_in_both():
    by_words = {"exact": 30, "middling": 6, "poor": 5}
    by_meaning = {"poor": 0.52, "middling": 0.51, "far": 0.5}
    assert best_first(fused(by_words, by_meaning, {})) == ["exact", "poor", "middling", "far"]
