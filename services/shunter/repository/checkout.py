"""Changes the user's checkout, which happens only at their own command."""

import subprocess
from pathlib import Path

from shunter.base.errors import SetupError


def stage(folder: Path, mirror: str, branch: str) -> None:
    """Squash a branch into the index. git refuses if that would overwrite uncommitted work."""
    fetch = ("fetch", "--no-tags", "--", mirror, f"refs/heads/{branch}")
    for arguments in (fetch, ("merge", "--squash", "--ff", "FETCH_HEAD")):
        # This is the user's own git, with their environment, config and filters.
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise SetupError(f"Can't apply {branch}. git says:\n{done.stdout}{done.stderr}".strip())
