"""The command line. Each command imports what it needs itself, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

from shunter.base.errors import SetupError

from . import (
    action,
    agent,
    approval,
    backup,
    batch,
    chat,
    client,
    conversation,
    cost,
    dead_letter,
    evaluate,
    gpu,
    init,
    key,
    knowledge,
    launch,
    log,
    memory,
    model,
    processes,
    project,
    run,
    schedule,
    service,
    settings,
    system,
    tail,
    task,
    tool,
    webhook,
)
from .output import group, say

app = group("Shunter, a self-hosted, event-driven orchestrator for AI agents.")
for command in (
    init.init,
    run.run,
    system.up,
    system.reload,
    system.web,
    chat.chat,
    launch.launch,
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
    knowledge,
    settings,
    tool,
    agent,
    log,
    model,
    gpu,
    batch,
    dead_letter,
    client,
    project,
    key,
    webhook,
    service,
):
    app.add_typer(noun.app, name=noun.__name__.rpartition(".")[2].replace("_", "-"))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shunter {version('shunter')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    sys.argv[1:] = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    try:
        app(prog_name="shunter")
    except SetupError as error:
        say(f"Error: {error}")
        sys.exit(1)
