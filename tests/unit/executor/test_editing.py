"""An edit changes what it names, and no other byte."""

import codecs

import pytest

from shunter.executor.project.editing import TextFile
from shunter.executor.tools.base import ToolError

MENU = "# Die Karte für das Café\nTee: 3 €\nKäse: 5 €\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("codec", "mark"),
    [
        ("utf-8", b""),
        ("cp1252", b""),
        ("utf-8", codecs.BOM_UTF8),
        ("utf-16-be", codecs.BOM_BE),
        ("utf-16-le", codecs.BOM_LE),
    ],
)
def test_a_file_keeps_its_encoding_and_its_line_ends(codec, mark, end):
    def saved(text):
        return mark + text.replace("\n", end).encode(codec)

    file, wanted = TextFile.of("menu", saved(MENU)), MENU.replace("3 €\n", "4 €\nÖl: 1 €\n")
    assert file.replaced("3 €\nKäse", "4 €\nÖl: 1 €\nKäse") == saved(wanted)
    assert file.rewritten(wanted) == saved(wanted)


def test_lines_that_an_edit_leaves_alone_may_be_misquoted():
    file = TextFile.of("f", b"def f():\r\n    # Adds.\r\n    return a - b\r\n")
    edited = file.replaced("def f():\n    return a - b\n", "def f():\n    return a + b")
    assert edited == b"def f():\r\n    # Adds.\r\n    return a + b\r\n"
    with pytest.raises(ToolError, match="is not in"):
        file.replaced("def f():\n    return a", "def f():\n    return c")


PUMPS = b"""def start():
    retries = 3
    return retries


def stop():
    retries = 2
    return retries
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def stop():\n    retries = 3", "def stop():\n    retries = 9"),
        ("def start():\n    retries = 2", "def start():\n    retries = 9"),
        ("    retries = 3\n    return None", "    retries = 9\n    return None"),
        ("def drain():\n    retries = 2", "def drain():\n    retries = 9"),
    ],
)
def test_an_edit_is_never_made_elsewhere_than_its_context_says(old, new):
    with pytest.raises(ToolError, match="is not in"):
        TextFile.of("f", PUMPS).replaced(old, new)


def test_a_loosely_quoted_context_chooses_among_equal_lines():
    edited = TextFile.of("f", PUMPS).replaced(
        "retries = 2\n\n    return retries", "retries = 2\n\n    return 0"
    )
    assert edited == PUMPS.removesuffix(b"retries\n") + b"0\n"


def test_the_hunk_shows_where_an_edit_was_made():
    file = TextFile.of("f", PUMPS)
    assert file.hunk(file.replaced("= 2", "= 9")).split("\n") == [
        *("From line 5:", " ", " def stop():", "-    retries = 2", "+    retries = 9"),
        "     return retries",
    ]


def test_mixed_line_ends_stay_mixed():
    assert TextFile.of("f", b"a\r\nb\nc\r\n").replaced("b", "x\ny") == b"a\r\nx\ny\nc\r\n"


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("€", "$", "occurs 2 times in 'menu', in the lines 2, 3"),
        ("Tee: 30 €", "", "at line 2, is:\nTee: 3 €"),
        ("Tee", "Tee", "as it is"),
        ("Tee", "Чай", "has no 'Ч'"),
    ],
)
def test_an_edit_that_cannot_be_made_says_what_to_try(old, new, told):
    with pytest.raises(ToolError, match=told):
        TextFile.of("menu", MENU.encode("cp1252")).replaced(old, new)
