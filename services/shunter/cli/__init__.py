"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import os
import sys

from shunter.base.errors import SetupError

from . import (
    action,
    agent,
    approval,
    backup,
    chat,
    client,
    conversation,
    cost,
    dead_letter,
    evaluate,
    gpu,
    key,
    log,
    memory,
    processes,
    project,
    run,
    schedule,
    settings,
    system,
    tail,
    task,
    tool,
)
from .output import group, say

app = group("Shunter, a self-hosted, event-driven orchestrator for AI agents.")
for command in (
    run.run,
    system.up,
    system.reload,
    system.web,
    chat.chat,
    system.worker,
    system.status,
    system.doctor,
    tail.tail,
    processes.processes,
    cost.cost,
    backup.backup,
    backup.restore,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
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
    dead_letter,
    client,
    project,
    key,
):
    app.add_typer(noun.app, name=noun.__name__.rpartition(".")[2].replace("_", "-"))


def main() -> None:
    sys.argv[1:] = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    try:
        app(prog_name="shunter")
    except SetupError as error:
        say(f"Error: {error}")
        sys.exit(1)
