import json

from hypothesis import given
from hypothesis import strategies as st

from shunter.runtime.chats import changes

_VALUES = st.recursive(
    st.booleans() | st.integers(0, 2) | st.sampled_from("ab"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=8,
)
STATES = st.dictionaries(st.sampled_from("xyz"), _VALUES)


def merged(target, patch):
    """As RFC 7386 has it."""
    if not isinstance(patch, dict):
        return patch
    base = target if isinstance(target, dict) else {}
    whole = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in whole.items() if value is not None}


@given(STATES, STATES)
def test_the_changes_turn_one_state_into_the_other(old, new):
    patched = merged(old, changes(old, new))
    assert json.dumps(patched, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert changes(new, new) == {}
