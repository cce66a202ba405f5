"""Text for people. What users, models and tools wrote can't control a terminal, or hide."""

import json
import re
import shlex
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decimal import Decimal

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text)


def has_controls(text: str) -> bool:
    """Line ends and tabs don't count."""
    return bool(_CONTROLS.search(text.replace("\r\n", "")))


def exactly(value: Any) -> str:
    """As JSON."""
    return spelled_out(json.dumps(value, indent=2, ensure_ascii=False))


def spelled_out(text: str) -> str:
    """Characters that are invisible, or that reorder text, become escapes."""
    return "\n".join(line if line.isprintable() else _escaped(line) for line in text.split("\n"))


def _escaped(line: str) -> str:
    return "".join(c if c.isprintable() or c == "\t" else json.dumps(c)[1:-1] for c in line)


def one_line(text: str, width: int = 60) -> str:
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def fetch_command(repository: str, branch: str) -> str:
    return shlex.join(["git", "fetch", repository, f"{branch}:{branch}"])


def dollars(cost: "Decimal | None") -> str:
    return "unknown" if cost is None else f"${cost:.4f}"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours < 48 else f"{hours // 24} days"
