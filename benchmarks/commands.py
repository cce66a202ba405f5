"""How soon a command starts in the sandbox."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from shunter.cli.output import show_table
from shunter.repository.git import ISOLATED
from shunter.testing import ScriptedModel, call, triage
from shunter_schemas import ToolCompleted, ToolRequested

from .harness import client_of, http_model, say, shunter

_COMMANDS = 11
_PROJECTS = {
    "small": {"files": 20, "commits": 5, "packages": 0},
    "installed": {"files": 500, "commits": 2000, "packages": 1000},
    "large": {"files": 5000, "commits": 20_000, "packages": 1000},
}
_FILES_IN_A_PACKAGE, _BYTES_IN_A_FILE = 100, 10_000


def run() -> None:
    """From a goal's request for the command `true` to its result, by the size of the project."""
    model = ScriptedModel().when("", triage("direct_command"), schema="triage")
    model.when(lambda prompt: len(prompt.tool_results) == _COMMANDS, "Done.")
    model.when("", lambda prompt: call("run_command", command=f"true {len(prompt.tool_results)}"))
    rows = []
    with tempfile.TemporaryDirectory(prefix="shunter-bench-") as folder, model.serve() as url:
        projects = {name: {"path": _make(Path(folder, name), **n)} for name, n in _PROJECTS.items()}
        with shunter(http_model(url), projects=projects) as running, client_of(running) as client:
            for name, size in _PROJECTS.items():
                task = client.run("Run the commands", project=name)
                events = [event for _, event in client.history(task.id)]
                asked = [e.time for e in events if isinstance(e.data, ToolRequested)]
                ended = [e.time for e in events if isinstance(e.data, ToolCompleted)]
                first, *later = ((b - a).total_seconds() for a, b in zip(asked, ended, strict=True))
                megabytes = size["packages"] * _FILES_IN_A_PACKAGE * _BYTES_IN_A_FILE // 10**6
                times = f"{first:.2f}", f"{statistics.median(later):.2f}"
                rows.append((size["files"], size["commits"], megabytes, *times))
    show_table(["FILES", "COMMITS", "NODE_MODULES MB", "FIRST S", "LATER, MEDIAN S"], rows)


def _make(folder: Path, files: int, commits: int, packages: int) -> str:
    say(f"Making the project {folder.name}.")

    def file(name: str, text: str) -> str:
        return f"M 100644 inline {name}\ndata {len(text)}\n{text}\n"

    def source(number: int) -> str:
        return file(f"src/{number % 50}/{number}.js", os.urandom(2000).hex())

    header = (
        "commit refs/heads/main\ncommitter Shunter <shunter@localhost> 1700000000 +0000\ndata 0\n"
    )
    stream = [header, file(".gitignore", "node_modules/"), *map(source, range(files))]
    stream += (header + source(number % files) for number in range(1, commits))
    folder.mkdir()
    for command in ("init -b main", "fast-import", "reset --hard"):
        subprocess.run(
            ["git", *command.split(), "--quiet"],
            input="".join(stream).encode() if command == "fast-import" else b"",
            cwd=folder,
            env=os.environ | ISOLATED,
            check=True,
        )
    for package in range(packages):
        (place := folder / "node_modules" / f"package-{package}").mkdir(parents=True)
        for number in range(_FILES_IN_A_PACKAGE):
            (place / f"{number}.js").write_bytes(bytes(_BYTES_IN_A_FILE))
    return str(folder)
