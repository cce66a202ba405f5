"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import sys

from shunter.runtime.errors import SetupError

from . import cost, gpu, log, run, system, task
from .output import group, say

app = group("Shunter, a self-hosted, event-driven orchestrator for AI agents.")
for command in (run.run, system.up, system.worker, system.status, system.doctor, cost.cost):
    app.command()(command)
app.add_typer(task.app, name="task")
app.add_typer(log.app, name="log")
app.add_typer(gpu.app, name="gpu")


def main() -> None:
    try:
        app(prog_name="shunter")
    except SetupError as error:
        say(f"Error: {error}")
        sys.exit(1)
