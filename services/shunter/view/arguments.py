"""A call's arguments as fields for people. Every value is in exactly one field, and none is cut."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from shunter.base.text import shared_start
from shunter_schemas import ApprovalView, Json

from .text import exactly, has_controls, spelled_out

Path = tuple[str | int, ...]

_REPLACEMENTS = (
    ("old", "new"),
    ("oldText", "newText"),
    ("search", "replace"),
    *((f"old_{each}", f"new_{each}") for each in ("string", "str", "text")),
)
_NEW_FILE = ("text", "content")
_PATCH = ("patch", "diff")


class Field(NamedTuple):
    path: Path
    value: Any

    @property
    def label(self) -> str:
        return _label(self.path)

    @property
    def is_text(self) -> bool:
        """Otherwise it is written as JSON, as is a text that a text box would change."""
        return isinstance(self.value, str) and not has_controls(self.value)

    @property
    def written(self) -> str:
        return self.value if self.is_text else exactly(self.value)


class Shown(NamedTuple):
    label: str
    text: str
    kind: str
    """`text`, `json` or `diff`."""


def fields_of(value: Any, path: Path = ()) -> Iterator[Field]:
    if isinstance(value, dict) and (value or not path):
        for key, inner in value.items():
            yield from fields_of(inner, (*path, key))
    elif isinstance(value, list) and any(isinstance(each, dict | list) for each in value):
        for index, inner in enumerate(value):
            yield from fields_of(inner, (*path, index))
    else:
        yield Field(path, value)


def shown(approval: ApprovalView, arguments: Json) -> Iterator[Shown]:
    """An old and a new text that stand side by side are one diff."""
    fields = {field.path: field for field in fields_of(arguments)}
    texts = {path: f.value.replace("\r\n", "\n") for path, f in fields.items() if f.is_text}
    replacements = {
        (*path[:-1], old): (*path[:-1], new)
        for path in texts
        for old, new in _REPLACEMENTS
        if path[-1] == old and texts.get((*path[:-1], new), texts[path]) != texts[path]
    }
    merged = set(replacements.values())
    for path, field in fields.items():
        text = spelled_out(texts.get(path, ""))
        if new := replacements.get(path):
            yield Shown(
                _label((*path[:-1], "change")), _diff(text, spelled_out(texts[new])), "diff"
            )
        elif path in merged:
            continue
        elif not text.strip():
            yield Shown(field.label, exactly(field.value), "json")
        elif approval.action_type == "code_change" and path[-1] in _NEW_FILE:
            yield Shown(field.label, _diff("", text), "diff")
        else:
            yield Shown(field.label, text, "diff" if path[-1] in _PATCH else "text")
    if (diff := approval.details.get("diff")) and arguments == approval.details.get("arguments"):
        yield Shown("all changes of this turn", spelled_out(diff), "diff")


def _label(path: Path) -> str:
    return " / ".join(str(p + 1) if isinstance(p, int) else spelled_out(p) for p in path)


def _diff(old: str, new: str) -> str:
    """Only the ends that both share count as context, as a least diff takes quadratic time."""
    before, after = (text.split("\n") if text else [] for text in (old, new))
    head = shared_start(before, after)
    tail = shared_start(before[head:][::-1], after[head:][::-1])
    gone, come = (lines[head : len(lines) - tail] for lines in (before, after))
    parts = ((" ", before[:head]), ("-", gone), ("+", come), (" ", before[len(before) - tail :]))
    return "\n".join(sign + line for sign, lines in parts for line in lines)
