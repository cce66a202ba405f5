"""What a checkout has beyond git's files, and its tests need: dependencies and generated files.

Only well-known kinds count, as any other file that git ignores may be a secret.
"""

import asyncio
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from shunter.base.globs import matcher

from . import gitignore

_is_installed = matcher(["node_modules", "target", "vendor", "*.egg-info"])
_is_generated = matcher(["_version.py", "version.py", "*_pb2.py", "*_pb2_grpc.py", "*.so"])


class Installed(NamedTuple):
    """Paths from the top of the checkout."""

    folders: list[str]
    files: list[str]


async def installed_in(checkout: Path) -> Installed:
    return await asyncio.to_thread(sorted_out, checkout, await gitignore.outermost(checkout))


def environments_in(checkout: Path) -> tuple[str, ...]:
    """The virtual environments at the top, each with a slash. git may not ignore them."""
    return tuple(f"{each.parent.name}/" for each in checkout.glob("*/pyvenv.cfg"))


def sorted_out(checkout: Path, ignored: list[str]) -> Installed:
    """Those of the ignored paths that are of a well-known kind."""
    found = Installed([], [])
    for name in sorted({*ignored, *environments_in(checkout)}):
        path = PurePosixPath(name)
        if any(str(parent) in found.folders for parent in path.parents):
            continue
        if not name.endswith("/"):
            if _is_generated(path.name):
                found.files.append(name)
        elif _is_installed(path.name) or (checkout / name / "pyvenv.cfg").exists():
            found.folders.append(str(path))
    return found
