from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shunter.view.arguments import shown

CHANGE = SimpleNamespace(action_type="code_change", details={})


def test_nested_edits_are_diffs_and_nothing_hides():
    edit = {"oldText": "a\nb\nc", "newText": "a\nB\u202e\nc"}
    arguments = {"edits": [edit], "tags": ["x"], "n": "5", "m": 5, "none": "", "bell": "\a"}
    assert list(shown(CHANGE, arguments)) == [
        ("edits / 1 / change", " a\n-b\n+B\\u202e\n c", "diff"),
        ("tags", '[\n  "x"\n]', "json"),
        ("n", "5", "text"),
        ("m", "5", "json"),
        ("none", '""', "json"),
        ("bell", '"\\u0007"', "json"),
    ]


@given(*[st.text("ab\n", max_size=8)] * 2)
def test_both_texts_can_be_read_back_from_their_diff(old, new):
    fields = list(shown(CHANGE, {"old": old, "new": new}))
    if old == new:
        assert [field.label for field in fields] == ["old", "new"]
        return
    lines = fields[0].text.split("\n")
    sides = ["\n".join(line[1:] for line in lines if line[0] != sign) for sign in "+-"]
    assert sides == [old, new]
