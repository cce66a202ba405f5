"""The benchmark's tasks, and their repositories, which are real packages' sources."""

import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from shunter.base.paths import cache_dir
from shunter.repository.git import ISOLATED

from ..sources import archive, unpacked

FOLDER = cache_dir() / "agent-benchmark"
_TABLES = tomllib.loads(Path(__file__).with_name("tasks.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Task:
    name: str
    repository: str
    text: str
    untuned: bool
    answer: tuple[str, ...] = ()
    bug: tuple[str, str, str] | None = None
    verify: str | None = None

    @property
    def project(self) -> str:
        """Questions share a repository's checkout. A fix has one with its bug."""
        return self.name if self.bug else self.repository

    def is_answered_by(self, answer: str) -> bool:
        return all(re.search(pattern, answer, re.IGNORECASE) for pattern in self.answer)

    def check_out(self, folder: Path) -> dict[str, object]:
        """Gives its project's table."""
        top = unpacked(_archive(self.repository), folder)
        if self.bug:
            file, right, wrong = top / self.bug[0], *self.bug[1:]
            assert file.read_text().count(right) == 1
            file.write_text(file.read_text().replace(right, wrong))
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Import the sources"]):
            subprocess.run(["git", *command], cwd=top, env=ISOLATED, check=True)
        checked = {"verify": self.verify} if self.verify else {}
        return {"path": str(top), "toolchains": [sys.prefix], **checked}


TASKS = [Task(**table, untuned=n % 3 == 0) for n, table in enumerate(_TABLES["tasks"], 1)]


def _archive(name: str) -> Path:
    return archive(_TABLES["repositories"][name], FOLDER / f"{name}.tar.gz")


def download() -> None:
    """Before the environment is scrubbed."""
    for name in _TABLES["repositories"]:
        _archive(name)
