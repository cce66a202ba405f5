"""Downloads the published sources of real packages."""

import subprocess
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin


def archive(source: Mapping[str, str], kept: Path) -> Path:
    """`source` names a release under `pypi` or `npm`."""
    if not kept.exists():
        pip = [find_uv_bin(), "tool", "run", "pip", "download", "--no-deps", "--no-binary"]
        package = source.get("pypi")
        argv = (
            [*pip, package.partition("=")[0], package]
            if package
            else ["npm", "pack", source["npm"]]
        )
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            subprocess.run(argv, cwd=scratch, check=True, capture_output=True)
            next(Path(scratch).iterdir()).rename(kept)
    return kept


def unpacked(archive: Path, folder: Path) -> Path:
    """Gives the top of the sources. The folder must be empty."""
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    (top,) = folder.iterdir()
    return top
