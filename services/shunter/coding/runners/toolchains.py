"""The programs that a project's own commands use, found with no settings."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .local import is_environment

_ACTIVATE = ("activate", "activate.csh", "activate.fish", "postactivate")
_VERSION = re.compile(r"v?\d+\.\d+\.\d+")


@dataclass
class Toolchain:
    visible: list[Path] = field(default_factory=list)
    """What a sandbox must show."""
    hidden: list[Path] = field(default_factory=list)
    """The files in those folders into which people put credentials."""
    path: list[Path] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def for_checkout(checkout: Path, installed: Iterable[str]) -> Toolchain:
    """`installed` are the checkout's folders of dependencies."""
    found = Toolchain()
    for folder in (checkout / name for name in installed):
        found.visible += with_interpreter(folder)
        if is_environment(folder):
            found.hidden += [folder / "pip.conf", *(folder / "bin" / name for name in _ACTIVATE)]
        if folder.parent != checkout:
            continue
        if is_environment(folder):
            found.path.append(folder / "bin")
            found.env["UV_NO_SYNC"] = "1"  # To sync, `uv run` would need the network.
        elif folder.name == "node_modules":
            found.path.append(folder / ".bin")
    # nvm and its like keep each Node in a folder of its own, which is named by its version.
    if (node := _program("node")) and _VERSION.fullmatch(node.parent.parent.name):
        found.visible.append(node.parent.parent)
        found.path.append(node.parent)
    if (checkout / "uv.lock").exists() and (uv := _program("uv")):
        found.visible.append(uv)
        found.path.append(uv.parent)
    return found


def _program(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(found).resolve() if found else None


def installation_of(program: Path) -> list[Path]:
    """The folders that a program needs beside itself."""
    if is_environment(root := program.parent.parent):
        return with_interpreter(root)
    if "node_modules" in program.parts:
        return [Path(*program.parts[: program.parts.index("node_modules") + 1])]
    return [program]


def with_interpreter(folder: Path) -> list[Path]:
    """A virtual environment's Python is a link to one elsewhere."""
    if not (settings := folder / "pyvenv.cfg").exists():
        return [folder]
    homes = [*map(Path, re.findall(r"(?m)^home = (.+)$", settings.read_text("utf-8")))]
    real = (folder / "bin" / "python").resolve()
    # Only an installation is shown whole: the home may be ~/.local/bin, with a link in it.
    prefixes = {each.parent for each in (real.parent, *homes)} - {Path("/")}
    installations = [each for each in prefixes if any(each.glob("lib*/python3*/os.py"))]
    links = (python for home in homes for python in home.glob("python3*"))
    return [folder, *installations, *(link for link in links if link.resolve() == real)]
