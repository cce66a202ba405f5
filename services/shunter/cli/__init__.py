"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import os
import sys

from shunter.runtime.errors import SetupError

from . import (
    action,
    agent,
    approval,
    conversation,
    cost,
    gpu,
    log,
    memory,
    run,
    schedule,
    settings,
    system,
    task,
    tool,
)
from .output import group, say

app = group("Shunter, a self-hosted, event-driven orchestrator for AI agents.")
for command in (run.run, system.up, system.worker, system.status, system.doctor, cost.cost):
    app.command()(command)
for noun in (
    task,
    conversation,
    action,
    approval,
    schedule,
    memory,
    settings,
    tool,
    agent,
    log,
    gpu,
):
    app.add_typer(noun.app, name=noun.__name__.rpartition(".")[2])


def main() -> None:
    sys.argv[1:] = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    try:
        app(prog_name="shunter")
    except SetupError as error:
        say(f"Error: {error}")
        sys.exit(1)
