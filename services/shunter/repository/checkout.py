"""Changes the user's checkout, which happens only at their own command."""

import subprocess
from pathlib import Path

from shunter.base.errors import SetupError

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


def stage(folder: Path, mirror: str, branch: str, commit: str | None) -> None:
    """Squash a branch into the index. git refuses if that would overwrite uncommitted work."""
    change = commit or "FETCH_HEAD"
    if _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").returncode == 0:
        squash = ["merge", "--squash", "--ff", "--allow-unrelated-histories", change]
    else:  # git merges nothing into a repository that has no commit.
        squash = ["read-tree", "-m", "-u", _EMPTY_TREE, change]
    for arguments in (["fetch", "--no-tags", "--", mirror, f"refs/heads/{branch}"], squash):
        if (done := _git(folder, *arguments)).returncode:
            raise SetupError(f"Can't apply {branch}. git says:\n{done.stdout}{done.stderr}".strip())


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """The user's own git, with their environment, config and filters."""
    return subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, errors="replace", check=False
    )
