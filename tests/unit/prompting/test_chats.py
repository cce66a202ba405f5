import json
from copy import deepcopy
from functools import reduce
from operator import getitem

from hypothesis import given
from hypothesis import strategies as st

from shunter.prompting.chats import changes, removed

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)
STATES = st.dictionaries(st.sampled_from("xyz"), _VALUES)


def merged(target, changed):
    if not (isinstance(changed, dict) and isinstance(target, dict)):
        return changed
    return target | {key: merged(target.get(key), value) for key, value in changed.items()}


@given(STATES, STATES)
def test_the_changes_and_the_removals_turn_one_state_into_the_other(old, new):
    patched = deepcopy(merged(old, changes(old, new)))
    for pointer in removed(old, new):
        _, *path, key = pointer.split("/")
        del reduce(getitem, path, patched)[key]

    assert json.dumps(patched, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert changes(new, new) == {}


def test_a_key_with_a_slash_is_one_step_of_its_pointer():
    assert list(removed({"a/b": {"~": 1}}, {"a/b": {}})) == ["/a~1b/~0"]
