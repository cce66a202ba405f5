import pytest
from hypothesis import given
from hypothesis import strategies as st

from shunter.search.passages import LONGEST, defined_in, split

PIECES = [
    "\n",
    "\n\n",
    "\r\n",
    "# Title\n",
    "def f():\n",
    "@cache\n",
    "[Page 2]\n",
    "word ",
    "é" * 700,
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=60).map("".join), st.sampled_from(["a.md", "a.py"])
)
def test_nothing_is_lost_or_too_long_and_each_place_is_right(text, name):
    passages, lines = split(name, text), text.split("\n")
    assert "".join("".join(each.text for each in passages).split()) == "".join(text.split())
    for passage in passages:
        assert len(passage.text) <= LONGEST
        for number, line in enumerate(passage.text.split("\n"), passage.line):
            assert line in lines[number - 1]


def test_an_edit_changes_only_the_passage_that_it_is_in():
    sections = [f"## Hive {n}\n{'It is well. ' * 40}\n\n" for n in range(20)]
    before = {each.key for each in split("a.md", "".join(sections))}
    sections[3] += "It has swarmed.\n" * 5
    (new,) = (each for each in split("b.md", "".join(sections)) if each.key not in before)
    assert new.heading == "Hive 3"


def test_a_definition_keeps_its_comment_and_its_decorator():
    text = f"{'x += 1  # A filler.' * 20}\n\n# Counts.\n@cache\ndef count():\n    pass"
    assert split("a.py", text)[1].text.startswith("# Counts.\n@cache\ndef count")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("    async def stop(self):", "stop"),
        ("export default function merge(a, b) {", "merge"),
        ("res.send = function send(body) {", "send"),
        ("func (u *UUID) Scan(src any) error {", "Scan"),
        ("pub(crate) fn parse<T>(text: &str) {", "parse"),
        ("    public static int size(List<T> all) {", "size"),
        ("LIMIT: int = 3", "LIMIT"),
        ("    total = 3", None),
        ("  if (ready) {", None),
        ("type the name and press Enter", None),
    ],
)
def test_definitions_are_known_in_the_usual_languages(line, name):
    assert defined_in(line) == name
