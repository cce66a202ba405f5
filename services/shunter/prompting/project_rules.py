"""A project's instructions for agents: `AGENTS.md`, `CLAUDE.md` and Agent Skills."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from shunter.base.text import shortened

from .markdown import front_matter_of

_RULES = ("AGENTS.md", "CLAUDE.md")
_SKILL = "SKILL.md"
_MOST_FILES = 40
_GOES_ON = "\n[The file goes on at line {}. Read the rest before you work.]"


def among(names: Iterable[str]) -> list[str]:
    """The files that hold instructions, those nearest to the top first."""
    found = (name for name in names if name.rpartition("/")[2] in (*_RULES, _SKILL))
    return sorted(found, key=lambda name: (name.count("/"), name))[:_MOST_FILES]


def told(texts: Mapping[str, str], room: int) -> str:
    """The rules in full as far as they fit in `room` characters, and the others by name."""
    parts: list[str] = []
    skills, unread, seen = [], [], set()
    for name, text in texts.items():
        path = PurePosixPath(name)
        if path.name == _SKILL:
            skills.append(_skill(name, text))
        elif not text.strip() or (path.parent, text) in seen:
            continue  # One is often a link to the other.
        elif len(text) <= room or not parts:
            shown = _start_of(text, room)
            where = "your work" if name in _RULES else f"work in {path.parent}/"
            parts.append(f"{name} has the project's rules for {where}:\n{shown}")
            room -= len(shown)
        else:
            unread.append(name)
        seen.add((path.parent, text))
    if unread:
        parts.append(f"Before you work in their folders, read the rules in {', '.join(unread)}.")
    if skills:
        parts.append("\n".join(["If one of these skills fits the work, read its file:", *skills]))
    return "\n\n".join(parts)


def _start_of(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    whole_lines = text[: room - len(_GOES_ON)].rpartition("\n")[0]
    return whole_lines + _GOES_ON.format(whole_lines.count("\n") + 2)


def _skill(name: str, text: str) -> str:
    """Only its name and description count. Its `allowed-tools` waive no approval."""
    front = front_matter_of(text)
    about = (each for key in ("name", "description") if isinstance(each := front.get(key), str))
    return shortened(" ".join(": ".join([f"- {name}", *about]).split()), 300)
