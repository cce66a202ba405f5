"""Gaps, the things that were not done, and the later calls that make them good."""

import re
from collections.abc import Iterable

from shunter.base.text import as_text, words_in
from shunter_schemas import CallRecord, Gap, Json

EDIT_TOOLS = frozenset({"edit_file", "write_file", "delete_file", "move_file"})
CUT_OFF = Gap(text="The rest of a reply, which the model's output limit cut off.")

# The last word of an argument that says what a call acts on, and not what it does to that.
_TARGETS = frozenset(
    "to recipient recipients email address user id ids key keys number name path paths file files "  # noqa: SIM905
    "filename source destination url branch repo repository table channel account".split()
)


def left_after(gaps: Iterable[Gap], done: CallRecord, turn: int = 0) -> tuple[Gap, ...]:
    """The gaps that remain once this call, chosen in this turn of their own goal, has worked."""
    return tuple(gap for gap in gaps if not _makes_good(done, turn, gap))


def _makes_good(done: CallRecord, turn: int, gap: Gap) -> bool:
    """The very call does. So does a correction: one on the same target, chosen after the error."""
    same_kind = done.tool == gap.tool or {done.tool, gap.tool} == {"edit_file", "write_file"}
    if done.outcome != "done" or not same_kind:
        return False
    correctable = turn > gap.turn and (gap.fails or not gap.arguments)
    return done.arguments == gap.arguments or (
        correctable and _same_target(gap.arguments, done.arguments)
    )


def _same_target(old: Json, new: Json) -> bool:
    """A correction may say more, as src/notes.txt does for notes.txt."""
    shared = (name for name in old.keys() & new.keys() if _TARGETS & set(words_in(name)[-1:]))
    return all(_words(old[name]) <= _words(new[name]) for name in shared)


def _words(value: object) -> set[str]:
    return set(re.findall(r"[^\W_]+", as_text(value).casefold()))
